"""`tune`: each fold chooses on its own training people."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from fmri_cli.actions.experiment import Experiment
from fmri_cli.commands import tidy
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.training import loop
from fmri_cli.training.store import load_fit, read_fit
from tests.helpers import ABIDE, SMALL, FakeAbide, read, run
from tests.sweeping import LINEAR, NETWORK, count_fits, main

pytestmark = pytest.mark.usefixtures("no_figures")
KINDS = "tune.connectivity=[partial,pearson,log]"
RATES = "tune.train.lr=[1e-5,0.01]"


def chosen(folder, key):
    return read(folder, "tuning.csv").query("chosen").set_index("fold")[key].to_dict()


def assert_each_fold_is_a_plain_run_of_its_choice(folder, key, overrides):
    predictions = read(folder, "predictions.csv")
    for fold, value in chosen(folder, key).items():
        plain = read(run(*overrides, f"{key}={value}"), "predictions.csv")
        # A tuned network predicts its test people in batches with the validation people, which rounds apart.
        own, expected = (table[table["fold"] == fold] for table in (predictions, plain))
        pd.testing.assert_frame_equal(own, expected, rtol=0, atol=1e-6)


def test_an_estimator_is_chosen_on_inner_folds_and_fitted_again(monkeypatch, capsys):
    tuned = [*LINEAR, KINDS, "tune.folds=2", "tune.metric=auc"]
    assert main(*tuned, "out=run", "dry_run=true") == 0
    assert "Fits to make in run: 21." in capsys.readouterr().out
    fitted = count_fits(monkeypatch)
    folder = run(*tuned)
    assert len(fitted) == 3 * (3 * 2 + 1)
    table = read(folder, "tuning.csv")
    assert list(table.query("chosen")["score"]) == list(table.groupby("fold")["score"].max())
    for fold, kind in chosen(folder, "connectivity").items():
        recipe = read_fit(folder / f"fits/linear/repeat0-fold{fold}.json")[1]["recipe"]
        assert recipe["features"]["connectivity"] == kind
    assert_each_fold_is_a_plain_run_of_its_choice(folder, "connectivity", LINEAR)
    assert len(set(chosen(folder, "connectivity").values())) > 1
    assert main("action=predict", f"run={folder}", *SMALL, "out=again") == 0
    again, first = (read(own, "predictions.csv").set_index("person") for own in ("again", folder))
    np.testing.assert_allclose(again.loc[first.index, "p_patient"], first["p_patient"], atol=1e-5)

    # The score is that of a plain cross-validation of the fold's training people.
    people = read(folder, "splits.csv").query("fold == 1 and role != 'test'")["person"]
    Path("people.txt").write_text("\n".join(people))
    inner = read(run(*LINEAR, "cv.folds=2", "data.people=people.txt", "connectivity=log"), "predictions.csv")
    parts = [part for _, part in inner.groupby("fold")]
    expected = np.average(
        [roc_auc_score(part["label"], part["p_patient"]) for part in parts],
        weights=[part["label"].value_counts().prod() for part in parts],
    )
    assert table.query("fold == 1 and connectivity == 'log'")["score"].item() == pytest.approx(expected)


def test_a_network_is_chosen_on_the_validation_people_and_kept(monkeypatch):
    fitted = count_fits(monkeypatch)
    overrides = [*NETWORK, "data.rescanned=0"]
    folder = run(*overrides, "tune.train.lr=[1e30,1e-5,0.01]")
    assert len(fitted) == 2 * 3
    table = read(folder, "tuning.csv")
    assert table.query("`train.lr` == 1e30")["error"].str.contains("diverged").all()
    for fold, best in table.groupby("fold")["score"].min().items():
        history = load_fit(folder / f"fits/gnn_lstm/repeat0-fold{fold}.json").history
        assert best == pytest.approx(min(history.curves["validation_loss"]), abs=1e-5)
    assert_each_fold_is_a_plain_run_of_its_choice(folder, "train.lr", overrides)
    assert not (folder / "fits/gnn_lstm/tuning/trials").exists()


def test_without_validation_people_a_network_gets_inner_folds():
    folder = run(*NETWORK, "train.monitor=null", RATES, "tune.folds=2")
    assert set(read(folder, "tuning.csv")["scored_on"]) == {"2 inner folds"}


def test_folds_may_cut_scans_differently():
    overrides = [*LINEAR, "cv.folds=5", "data.rescanned=0"]
    folder = run(*overrides, "tune.features.segments.count=[null,2,3]", "tune.folds=2")
    counts = read(folder, "tuning.csv").query("chosen")["features.segments.count"]
    assert counts.nunique(dropna=False) > 1
    predictions = read(folder, "predictions.csv")
    assert predictions["person"].is_unique
    for fold, count in enumerate(counts):
        plain = run(*overrides, f"features.segments.count={'null' if np.isnan(count) else int(count)}")
        ours, theirs = (
            table[table["fold"] == fold] for table in (predictions, read(plain, "predictions.csv"))
        )
        assert log_loss(ours["label"], ours["p_patient"]) == log_loss(theirs["label"], theirs["p_patient"])


@pytest.mark.parametrize("tuned", [["model=linear", KINDS, "tune.folds=2"], [*NETWORK[3:5], RATES]])
def test_test_people_change_neither_the_scores_nor_the_fit(tuned):
    data = FakeAbide()
    overrides = [
        *ABIDE,
        *tuned,
        "train.epochs=2",
        "baselines=[]",
        "cv=holdout",
        "cv.test=0.3",
        "cv.validation=0.25",
    ]
    before = run(*overrides, "out=before")
    tested, random = list(read(before, "predictions.csv")["person"]), np.random.default_rng(0)
    for person in tested:
        data.write(person, random.normal(5, 40, data.series(person).shape))
    data.table.loc[tested, "DX_GROUP"] = 3 - data.table.loc[tested, "DX_GROUP"]
    data.table.loc[tested, "SITE_ID"] = "a new site"
    data.save_table()
    after = run(*overrides, "out=after", "cache=cold", "cv.splits=before")
    assert read(before, "tuning.csv").equals(read(after, "tuning.csv"))
    first, second = (load_fit(next(folder.glob("fits/*/repeat0-fold0.json"))) for folder in (before, after))
    np.testing.assert_equal(first.state, second.state)
    assert not np.array_equal(first.probabilities, second.probabilities)


def test_interrupted_tuning_carries_on(monkeypatch):
    tuned, fitted = [*NETWORK, RATES], count_fits(monkeypatch)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        fit = loop.fit
        patch.setattr(loop, "fit", lambda *given: 1 / (3 - len(fitted)) and fit(*given))
        run(*tuned, "out=run")
    assert len(fitted) == 3
    folder = run(*tuned, "out=run")
    expected = [read(folder, name) for name in ("tuning.csv", "predictions.csv")]
    run(*tuned, "out=run")
    assert len(fitted) == 4
    (folder / "fits/gnn_lstm/repeat0-fold0.json").unlink()
    (folder / "fits/gnn_lstm/tuning/repeat0-fold1.json").write_text("[")
    run(*tuned, "out=run")
    assert len(fitted) == 4 + 1 + 2
    assert all(
        read(folder, n).equals(t) for n, t in zip(("tuning.csv", "predictions.csv"), expected, strict=True)
    )


def test_every_way_of_typing_it_means_the_same():
    def values(config):
        return [candidate.values for candidate in Experiment.of(config).tuning.candidates]

    expected = [{"train.lr": 0.001}, {"train.lr": 0.0003}]
    for typed in ("tune.train.lr=1e-3,3e-4", "+tune.train.lr=[1e-3,3e-4]", "tune={train:{lr:[1e-3,3e-4]}}"):
        assert values(compose(tidy([typed, "baselines=[]"]))) == expected
    config = compose(["baselines=[]"])
    config.tune["train.lr"] = [1e-3, 3e-4, 1e-3]  # as a YAML file may have it
    assert values(config) == expected


def test_a_tuned_model_stands_beside_its_untuned_self():
    experiment = Experiment.of(
        compose(["model=linear", "tune.connectivity=[log,pearson]", "baselines=[linear]"])
    )
    assert [baseline.name for baseline in experiment.baselines] == ["linear_baseline"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tune.cv.folds=[2,3]"], "tune.cv.folds is not possible"),
        (["tune.model=[gcn,gat]"], "tune.model is not possible"),
        (["tune.train.lrr=[1,2]"], "There is no setting train.lrr"),
        (["tune.connectivity=[]"], "lists no values"),
        (["tune.connectivity=[log,nothing]"], "nothing is not possible"),
        (["tune.train.lr=[1,2]"], "make no difference to linear"),
        (["tune.features.windows.count=[2,3]"], "features.windows is not set"),
        ([KINDS, "protocol=published"], "needs protocol=strict"),
        ([KINDS, "tune.folds=50"], "too few for tune.folds=50"),
        ([KINDS, "tune.metric=best"], "tune.metric=best is not possible"),
    ],
)
def test_a_mistake_is_explained_before_any_work(overrides, message):
    with pytest.raises(UserError, match=message):
        run(*SMALL, "model=linear", "baselines=[]", *overrides)
    assert not Path("outputs").exists()
