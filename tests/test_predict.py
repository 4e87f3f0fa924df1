"""`action=predict`. The oracle is the run itself: its people must get the probabilities that it gave them."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fmri_cli.core.errors import UserError
from fmri_cli.reporting.prediction import NOTICE
from fmri_cli.training.store import read_fit
from tests.applying import NEW, explain, notes, predict, predicted, simulated, upgrade, write
from tests.helpers import ABIDE, QUICK, FakeAbide, options, read, run
from tests.test_contract import WITHOUT_IMAGING, small

pytestmark = pytest.mark.usefixtures("no_figures")
SHAPE = ["data.regions=8", "data.length=50", "data.effect=1"]
OWN = [*SHAPE, "data.size=24"]
OTHERS = [*SHAPE, "data.size=12", "data.seed=5", "data.rescanned=0"]
LINEAR = [*OWN, *QUICK, "model=linear"]
HOLDOUT = ["cv=holdout", "cv.test=0.3", "cv.validation=0.25", "baselines=[]", "train.epochs=2"]


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    return tmp_path_factory.mktemp("predict") / "run"


@pytest.fixture
def folder(_shared, no_figures):
    """One run of `linear` for the tests that leave it as it is."""
    return _shared if _shared.exists() else run(*LINEAR, f"out={_shared}")


def assert_as_in_the_run(folder, found):
    expected = read(folder, "predictions.csv").set_index("person")
    found = found.loc[expected.index]
    np.testing.assert_allclose(found.filter(like="p_"), expected.filter(like="p_"), atol=2e-5)
    assert (found["fits"] == 1).all()
    decided = np.ptp(expected.filter(like="p_").to_numpy(), axis=1) > 1e-4
    assert list(found["predicted"][decided]) == list(expected["predicted"][decided])


@pytest.mark.parametrize("model", options("model"))
def test_every_model_is_restored_from_a_moved_folder_after_an_upgrade_and_explained(
    model, device, monkeypatch
):
    data = [*OWN, "data.classes=3", "data.sites=1", "data.rescanned=0.1"]
    folder = run(*small(model), *data, *HOLDOUT, "train.epochs=1", "train.precision=fp32", f"device={device}")
    upgrade(monkeypatch)
    found = predicted(folder.rename("moved"), *data)
    assert_as_in_the_run("moved", found)
    trained = found.drop(read("moved", "predictions.csv")["person"])
    assert trained["predicted"].isna().all()
    assert set(trained["note"]) == {"every fit was trained on this person"}

    monkeypatch.setattr("fmri_cli.reporting.explanation_figures.write_figures", lambda *_: None)
    if model in (*WITHOUT_IMAGING, "volume_ecc"):
        with pytest.raises(UserError, match="cannot be explained: it reads"):
            explain("moved")
    else:
        regions = read(explain("moved", "steps=2"), "regions.csv")
        assert set(regions["id"]) == set(range(1, 9)) and (regions["importance"] > 0).all()


@pytest.mark.parametrize(
    "keys",
    [
        ["model=multiview", "harmonize=combat", "confounds=[age]"],
        ["connectivity=tangent", "features.segments.count=3", "features.segments.vote=majority"],
        [
            "harmonize=combat",
            "harmonize.preserve=[age]",
            "confounds=[sex,motion]",
            "features.standardise=true",
        ],
    ],
)
def test_fitted_transforms_and_votes_are_restored(keys, monkeypatch):
    folder = run(*LINEAR, *keys)
    upgrade(monkeypatch)
    assert_as_in_the_run(folder, predicted(folder, *OWN))


def test_each_fold_of_a_tuned_run_has_its_own_recipe(monkeypatch):
    keys = ["data.effect=0.2", "cv.folds=4", "tune.connectivity=[pearson,partial,covariance]"]
    folder = run(*LINEAR, *keys)
    recipes = [read_fit(path)[1]["recipe"] for path in folder.glob("fits/linear/repeat*.json")]
    assert len({recipe["features"]["connectivity"] for recipe in recipes}) > 1
    upgrade(monkeypatch)
    assert_as_in_the_run(folder, predicted(folder, *OWN, keys[0]))


def test_a_scikit_learn_model_is_restored(monkeypatch):
    folder = run(*OWN, *QUICK, "model=majority", "model._target_=sklearn.linear_model.LogisticRegression")
    upgrade(monkeypatch)
    assert_as_in_the_run(folder, predicted(folder, *OWN))


def test_new_people_get_the_mean_of_all_fits_and_metrics_beside_the_baselines(capsys):
    folder = run(*LINEAR, "connectivity=pearson", "baselines=[majority]")
    sheet, series = simulated(*OTHERS)
    write(sheet, series)
    out = predict(folder, *NEW)
    edges = np.array([np.corrcoef(scan.T)[np.triu_indices(8, 1)] for scan in series])
    states = [read_fit(path)[0].state for path in folder.glob("fits/linear/*.json")]
    logits = np.array([edges @ state["model.weight"].T + state["model.bias"] for state in states])
    by_fit = 1 / (1 + np.exp(logits[..., 0] - logits[..., 1]))
    found = read(out, "predictions.csv")
    np.testing.assert_allclose(found["p_patient"], by_fit.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(found["sd"], by_fit.std(axis=0, ddof=1), atol=1e-5)
    assert set(found["fits"]) == {3} and not found["in_run"].any()
    metrics = read(out, "metrics.csv").set_index(["model", "metric"])["value"]
    assert metrics["linear", "auc"] == pytest.approx(roc_auc_score(sheet["label"], by_fit.mean(axis=0)))
    assert metrics["majority", "auc"] == 0.5
    assert NOTICE in capsys.readouterr().out


def test_a_trained_person_is_known_by_id_or_by_series(folder):
    sheet, series = simulated(*OWN)
    write(sheet, [(100 + 3 * scan).round(4) for scan in series])  # as another program would save them
    assert_as_in_the_run(folder, predicted(folder, *NEW, "shared_ids=false").rename(lambda p: "sim" + p[3:]))

    sheet, series = simulated(*OTHERS)
    write(sheet.assign(person=sheet["person"].str.replace("new", "sub-SIM")), series)
    assert set(predicted(folder, *NEW)["fits"]) == {1}
    assert set(predicted(folder, *NEW, "shared_ids=false")["fits"]) == {3}


def test_relatives_of_trained_people_are_kept_apart_too():
    sheet, series = simulated(*OWN, "data.rescanned=0")
    write(sheet.assign(family=[f"f{row // 2}" for row in range(24)]), series, "own")
    folder = run("model=linear", *QUICK, "data=table", "data.path=own/sheet.csv", "cv.group=family")
    sheet, series = simulated(*OTHERS)
    write(sheet[:2].assign(person=["a", "b"], family=["f3", "g1"]), series[:2])
    assert list(predicted(folder, *NEW)["fits"]) == [1, 3]


def test_one_unlabelled_file_either_way_round(folder):
    sheet, series = simulated(*OTHERS)
    write(sheet, series)
    expected = predicted(folder, *NEW)["p_patient"].iloc[0]
    np.savetxt("turned.txt", series[0].T)
    for name in ("new/000.csv", "turned.txt"):
        out = predict(folder, f"scan={name}")
        (row,) = read(out, "predictions.csv").itertuples()
        assert (row.person, row.p_patient) == (Path(name).stem, pytest.approx(expected, abs=1e-5))
        assert not (out / "metrics.csv").exists()


def test_labels_in_other_words(folder):
    sheet, series = simulated(*OTHERS)
    write(sheet.replace({"label": {"control": "A", "patient": "B"}}), series)
    out = predict(folder, *NEW)
    assert "labelled A, B are in no metric" in notes(out) and not (out / "metrics.csv").exists()
    assert list(predicted(folder, *NEW, "labels={a: control, b: Patient}")["label"]) == list(sheet["label"])
    with pytest.raises(UserError, match="labels names autism"):
        predict(folder, *NEW, "labels={b: autism}")


def test_covariates_do_not_depend_on_who_else_is_predicted():
    sheet, series = simulated(*OWN, "data.rescanned=0")
    sheet = sheet.assign(scanner=np.resize(["Trio", "Prisma", "750"], 24))
    write(sheet, series, "own")
    keys = ["harmonize=combat", "confounds=[scanner,age]"]
    folder = run("model=linear", *QUICK, "data=table", "data.path=own/sheet.csv", *keys)
    expected = read(folder, "predictions.csv")["p_patient"][2]
    write(sheet[2:3].assign(site=sheet["site"].str.upper()), series[2:3])  # alone, 750 reads as a number
    assert predicted(folder, *NEW)["p_patient"].iloc[0] == pytest.approx(expected, abs=1e-5)

    write(sheet[2:3].assign(site="Oslo").drop(columns=["age", "scanner"]), series[2:3])
    out = predict(folder, *NEW)
    assert "never saw the site Oslo" in notes(out) and "age, which is unknown for 1 of 1" in notes(out)
    assert 0 < read(out, "predictions.csv")["p_patient"][0] < 1


def test_scans_of_other_lengths():
    folder = run(*small("gnn_lstm"), *OWN, *HOLDOUT)
    sheet, series = simulated(*OTHERS, "data.length=200")
    series = [scan[:frames] for scan, frames in zip(series, (200, 45, 20), strict=False)]
    write(sheet[:3], series)
    found = predicted(folder, *NEW)
    assert list(found["fits"]) == [1, 1, 0]
    assert "length=40 is more frames than" in found["note"].iloc[2]
    alone = predicted(folder, "scan=new/001.csv")
    assert alone["p_patient"].iloc[0] == pytest.approx(found["p_patient"].iloc[1], abs=1e-6)
    with pytest.raises(UserError, match=r"No scan can be scored: the run's features.windows.length=40"):
        predict(folder, "scan=new/002.csv")


FLAT = """
from torch import nn


class Flat(nn.Module):
    inputs = ("series",)

    def __init__(self, shapes, penalties):
        super().__init__()
        frames, regions = shapes.inputs["series"]
        self.head = nn.Linear(frames * regions, shapes.classes)

    def forward(self, series):
        return self.head(series.flatten(1))
"""


def test_an_own_model_with_a_weight_for_each_frame_and_then_deleted(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("flat_model.py").write_text(FLAT)
    folder = run(*OWN, *HOLDOUT, "model=linear", "model._target_=flat_model.Flat")
    sheet, series = simulated(*OTHERS, "data.length=200")
    write(sheet[:2], [series[0], series[1][:20]])
    found = predicted(folder, *NEW)
    assert list(found["fits"]) == [1, 1] and "cut off" in found["note"].iloc[0]

    Path("flat_model.py").unlink()
    del sys.modules["flat_model"]
    with pytest.raises(UserError, match=r"cannot be imported .*flat_model"):
        predict(folder, *NEW)


def test_another_atlas_is_refused():
    abide = FakeAbide()
    for person in abide.ids:
        abide.write(person, abide.series(person), "ho")
    folder = run(*ABIDE, *QUICK, "model=linear")
    with pytest.raises(UserError, match=r"reads aal \(7 regions\), and these scans have ho \(7 regions\)"):
        predict(folder, *ABIDE, "data.atlas=ho")
    assert_as_in_the_run(folder, predicted(folder, *ABIDE, "data.atlas=[ho,aal]"))
    write(*simulated(*OTHERS))
    with pytest.raises(UserError, match=r"these scans have own \(8 regions\)"):
        predict(folder, "scan=new/000.csv")
    with pytest.raises(UserError, match="Say which scans"):
        predict(folder)


def test_a_run_that_cannot_be_used_says_why(folder):

    def edit(name, **values):
        return lambda at: (at / name).write_text(json.dumps(json.loads((at / name).read_text()) | values))

    fit = "fits/linear/repeat0-fold1"
    for message, spoil in {
        "not finished": edit("run.json", finished=False),
        "has format 9": edit(f"{fit}.json", format=9),
        "fold1.json or its .safetensors file is damaged": lambda at: (at / f"{fit}.safetensors").write_text(
            ""
        ),
        "fold1.json is missing": lambda at: (at / f"{fit}.json").unlink(),
        "cohort.json is missing or damaged": edit("fits/cohort.json", group="age"),
        "not a run's folder": lambda at: (at / "run.json").unlink(),
    }.items():
        spoil(shutil.copytree(folder, Path("copy"), dirs_exist_ok=True))
        with pytest.raises(UserError, match=message):
            predict("copy", *OWN)


def test_nothing_else_is_overwritten(folder):
    Path("mine").mkdir()
    Path("mine/predictions.csv").write_text("mine")
    assert predict(folder, *OWN, "out=first") == predict(folder, *OWN, "out=first")
    before = {path: path.read_bytes() for path in Path().rglob("predictions.csv")}
    for out in (folder, "mine", "first"):
        with pytest.raises(UserError, match="did not make"):
            predict(folder, *OTHERS, f"out={out}")
    assert before == {path: path.read_bytes() for path in Path().rglob("predictions.csv")}


def test_a_published_run_is_marked_and_scores_nobody_whose_segments_it_saw():
    folder = run(*LINEAR, "features.segments.count=7", "protocol=published", "protocol.split=segment")
    with pytest.raises(UserError, match="every fit was trained on this person"):
        predict(folder, *OWN)
    out = predict(folder, *OTHERS, "shared_ids=false")
    for name in ("predictions.csv", "scans.csv", "metrics.csv"):
        assert read(out, name)["protocol"].str.contains("24 test people were also in training").all()
