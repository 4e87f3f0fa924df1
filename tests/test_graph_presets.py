"""The presets of the GNN-LSTM and ensemble papers hold those papers' settings, whatever is swapped in."""

import pytest
from omegaconf import OmegaConf

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import CONF, compose
from tests.helpers import SMALL, read, run

BRANCHES = ["gcn", "gat", "sage"]
PINNED = [("paper_ensemble", model) for model in ["gnn_ensemble", *BRANCHES]]
PINNED += [("paper_gnn_lstm", model) for model in ["gnn_lstm", "gcn", "lstm"]]


def experiment(preset, *overrides):
    return Experiment.of(compose([f"experiment={preset}", "baselines=[]", *overrides]))


def test_the_gnn_lstm_preset_is_the_papers():
    paper = experiment("paper_gnn_lstm")
    train, features = paper.model.train, paper.model.features
    assert (paper.source.name, paper.source.frames, paper.scheme.test) == ("abide1", 176, 0.2)
    assert (features.connectivity, features.standardise) == ("ledoit_wolf", False)
    assert features.windows.place(176) == (list(range(0, 140, 10)), 40)
    assert (train.optimizer, train.lr, train.weight_decay, train.batch_size) == ("adam", 1e-3, 0.05, 16)
    assert (train.epochs, train.lr_factor, train.lr_every) == (60, 0.4, 20)
    assert not paper.model.stop_on_test
    assert experiment("paper_gnn_lstm", "protocol=published").model.stop_on_test


def test_the_ensemble_preset_is_the_papers():
    paper = experiment("paper_ensemble")
    train, features = paper.model.train, paper.model.features
    assert (paper.source.name, paper.source.subgroups, paper.scheme.folds) == ("rest_mdd", "pooled", 10)
    assert (features.connectivity, features.fisher_z, features.standardise) == ("pearson", True, False)
    assert (features.graph.rule, train.optimizer, train.lr, train.weight_decay) == ("knn", "adam", 0.01, 5e-4)


@pytest.mark.parametrize("preset", [[], ["experiment=paper_ensemble"]])
@pytest.mark.parametrize("branch", BRANCHES)
def test_a_branch_alone_is_set_as_in_the_ensemble(branch, preset):
    alone, whole = (compose([*preset, f"model={model}"]) for model in (branch, "gnn_ensemble"))
    assert (alone.train, alone.features) == (whole.train, whole.features)
    for key in set(alone.model) - {"name", "_target_"}:
        assert alone.model[key] == whole.model[f"{branch}_dropout" if key == "dropout" else key]


@pytest.mark.parametrize(("preset", "model"), PINNED)
def test_a_preset_pins_every_key_of_its_models(preset, model):
    """Otherwise a new default would change a paper's table."""
    pinned = OmegaConf.load(CONF / "experiment" / preset / f"{model}.yaml").model
    assert set(pinned) == set(compose([f"model={model}"]).model) - {"name", "_target_"}


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("preset", "model"), [*PINNED, ("paper_gnn_lstm", "linear")])
def test_a_preset_runs_on_another_source(preset, model):
    swapped = [f"model={model}", "data=synthetic", "cv=holdout"]
    folder = run(f"experiment={preset}", *swapped, *SMALL, "train.epochs=1", "baselines=[]")
    assert set(read(folder, "metrics.csv")["model"]) == {model}
