"""`action=permute`."""

import numpy as np
import pytest

from fmri_cli.actions import permute
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.evaluation.refitting import Refitting
from fmri_cli.evaluation.shuffling import within_sites
from tests.helpers import read

KEYS = ["action=permute", "device=cpu", "cache=cache", "cv.folds=3", "data.regions=8", "data.length=60"]


def run_permute(*overrides):
    return permute.run(compose([*KEYS, *overrides]))


def test_a_signal_beats_its_permutations_and_a_longer_test_carries_on(monkeypatch):
    keys = ["model=linear", "data.size=60", "data.effect=1", "out=test"]
    folder = run_permute(*keys, "permutations=19")
    found = read(folder, "chance.csv").set_index("metric").loc["auc"]
    assert found["value"] > 0.8 and found["p"] == 1 / 20 and 0.4 < found["permuted_mean"] < 0.6
    assert "Simulated" in (folder / "chance.md").read_text()

    before, made, scores = read(folder, "permutations.csv"), [], Refitting.scores
    monkeypatch.setattr(Refitting, "scores", lambda test, n, *rest: made.append(n) or scores(test, n, *rest))
    after = read(run_permute(*keys, "permutations=21"), "permutations.csv")
    assert made == [20, 21] and after[:20].equals(before) and after["auc"].nunique() > 15
    (folder / "permutations.json").write_text("{")
    assert read(run_permute(*keys, "permutations=3"), "permutations.csv").equals(before[:4])
    with pytest.raises(UserError, match="did not make"):
        run_permute(*keys, "cv.seed=1")


def test_a_network_on_segments_is_permuted_person_by_person():
    keys = ["model=mean_mlp", "train.epochs=1", "features.segments.count=2", "cv.folds=2", "permutations=2"]
    scores = read(run_permute("data.size=30", *keys), "permutations.csv")
    assert scores["permutation"].tolist() == [0, 1, 2] and scores["auc"].nunique() == 3


def test_each_site_keeps_its_labels():
    labels, sites = np.array([0, 0, 1, 1, 1, 0, 1]), np.array(list("abababc"))
    drawn = within_sites(labels, sites, 500, np.random.default_rng(0))
    for site in "abc":
        assert (drawn[:, sites == site].sum(axis=1) == labels[sites == site].sum()).all()
    assert len(np.unique(drawn, axis=0)) == 9


@pytest.mark.parametrize("key", ["protocol=published", "tune.model.C=[1,2]"])
def test_what_it_cannot_refit_is_sent_to_a_sweep(key):
    with pytest.raises(UserError, match="shuffle_seed"):
        run_permute("model=svm", key)
