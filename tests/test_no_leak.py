"""Nothing about a fold's test people reaches what that fold learns.

Every connectivity kind in `conf/` is covered, so a new one inherits the test. `test_contract` has the models.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fmri_cli.data.synthetic import Synthetic
from fmri_cli.features import fitted
from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.training.store import load_fit
from tests.helpers import ABIDE, QUICK, FakeAbide, options, read, run, score

pytestmark = pytest.mark.usefixtures("no_figures")


def fits_before_and_after_noise(*overrides):
    """One fold's fit, and the same from a cold cache once all about its test people is noise."""
    data = FakeAbide()
    overrides = [*ABIDE, *QUICK[1:], "cv=holdout", "cv.test=0.3", "cv.validation=0.25", *overrides]
    before = run(*overrides, "out=before", "cache=cold1")
    random = np.random.default_rng(0)
    tested = list(read(before, "predictions.csv")["person"])
    for person in tested:
        data.write(person, random.normal(5, 40, data.series(person).shape))
    data.table.loc[tested, "DX_GROUP"] = 3 - data.table.loc[tested, "DX_GROUP"]
    data.table.loc[tested, "AGE_AT_SCAN"] = random.uniform(50, 90, len(tested))
    data.table.loc[tested, "func_mean_fd"] = random.uniform(0, 0.2, len(tested))
    data.table.loc[tested, "SITE_ID"] = ["a new site", *random.choice(["site1", "site2"], len(tested) - 1)]
    data.save_table()
    after = run(*overrides, "out=after", "cache=cold2", f"cv.splits={before}/splits.csv")
    return [load_fit(next(folder.glob("fits/*/repeat0-fold0.json"))) for folder in (before, after)]


def assert_unchanged(before, after):
    assert before.split == after.split
    assert before.state.keys() == after.state.keys() != set()
    for name, values in before.state.items():
        np.testing.assert_array_equal(values, after.state[name], err_msg=name)
    assert before.history == after.history


@pytest.mark.parametrize("connectivity", options("connectivity"))
@pytest.mark.parametrize("model", ["linear", "gnn_lstm"])
def test_test_people_do_not_change_the_fit(model, connectivity):
    before, after = fits_before_and_after_noise(f"model={model}", f"connectivity={connectivity}")
    assert_unchanged(before, after)
    assert not np.array_equal(before.probabilities, after.probabilities)  # the noise did arrive


@pytest.mark.parametrize("connectivity", ["log", "tangent"])
@pytest.mark.parametrize("model", ["linear", "gnn_lstm"])
def test_test_people_do_not_change_the_corrections(model, connectivity):
    corrections = ["harmonize=combat", "harmonize.preserve=[age]", "confounds=[age,sex,motion,site]"]
    before, after = fits_before_and_after_noise(
        f"model={model}", f"connectivity={connectivity}", *corrections
    )
    assert {"combat", "confounds"} <= {name.partition(".")[0] for name in before.state}
    assert_unchanged(before, after)


def test_a_leaky_transform_is_caught(monkeypatch):
    def fit_on_everybody(train):
        return {"mean": train._inputs.tensors["edges"].mean(0)}

    leaky = fitted.Transform("leaky", "edges", fit_on_everybody, lambda values, state: values - state["mean"])
    monkeypatch.setattr(fitted, "transforms_for", lambda *_: [leaky])
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        assert_unchanged(*fits_before_and_after_noise("model=linear"))


@pytest.fixture
def three_scans_each(monkeypatch):
    original = Synthetic.listing

    def listing(self, progress):
        found, random = original(self, progress), np.random.default_rng(0)
        scans = found.scans.loc[found.scans.index.repeat(3)]
        names = scans["scan"] + "_" + scans.groupby("scan").cumcount().astype(str)
        series = found.series["simulated"]
        series = {
            name: series[scan] + random.normal(0, 0.01, series[scan].shape).astype(np.float32)
            for name, scan in zip(names, scans["scan"], strict=True)
        }
        return replace(found, scans=scans.assign(scan=names), series={"simulated": series})

    monkeypatch.setattr(Synthetic, "listing", listing)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(
    "model",
    [["model=linear"], ["model=gnn_lstm", "train.epochs=4", "train.lr=0.01", "features.windows.count=3"]],
)
def test_shuffled_labels_score_chance(model, copies, request):
    if copies == 3:
        request.getfixturevalue("three_scans_each")
    overrides = [*model, "data.size=200", "data.sites=1", "data.rescanned=0", "cv.folds=4", "baselines=[]"]
    shuffled = run(*overrides, "data.shuffle_labels=true")
    assert len(read(shuffled, "units.csv")) == 200 * copies
    assert 0.36 < score(shuffled) < 0.62  # three standard errors; a leak between scans gives nearly 1
    assert score(run(*overrides)) > 0.75


def test_the_training_view_holds_training_rows_only():
    values = torch.tensor([[1.0], [torch.nan], [3.0], [9.0]])
    train = TrainingScans(ScanInputs({"x": values}), torch.tensor([0, 2, 3]), torch.tensor([0, 0, 1]))
    assert train.mean("x").item() == 5.5  # the first person's two scans count as one
    assert train.gram("x").tolist() == [[1, 3, 9], [3, 9, 27], [9, 27, 81]]


def test_work_is_remembered_only_for_the_same_people_and_values():
    shared, people = ScanInputs({"x": torch.tensor([[1.0], [2.0], [4.0]])}), torch.arange(2)

    def total(inputs, rows):
        train = TrainingScans(inputs, torch.tensor(rows), people)
        return train.remembered("x", "total", lambda: (train.take("x").sum(),))[0]

    assert total(shared, [0, 1]) is total(shared, [0, 1])
    assert (total(shared, [0, 1]), total(shared, [0, 2])) == (3, 5)
    assert total(shared.derive("x", lambda rows: 10 * shared.take("x", rows), now=True), [0, 1]) == 30
