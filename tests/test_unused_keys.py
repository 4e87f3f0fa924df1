"""A key that a model calls unused changes nothing that it computes."""

import pytest
import torch

from fmri_cli.training import cpu
from fmri_cli.training.backend import Backend
from fmri_cli.training.job import Job
from tests.helpers import prepare
from tests.test_contract import ODD, ONE_FOLD, small


@pytest.mark.parametrize(
    ("model", "switch", "idle"),
    [
        ("gnn_lstm", "pool=none", {"keep": 0.3, "region_prior": 2}),
        ("gnn_ensemble", "combine=average", {"head_hidden": 3}),
        ("volume_ecc", "mode=atlas", {"regions": 5, "width": 3}),
        (
            "volume_ecc",
            "graph=none",
            {"graph_widths": 3, "dense": 3, "pretrain_epochs": 1, "fine_tune": True},
        ),
    ],
)
def test_unused_keys_change_no_prediction(model, switch, idle):
    def fit(*keys):
        recipe, cohort, (split,), engine = prepare(*small(model), *ODD, *ONE_FOLD, "train.epochs=2", *keys)
        assert recipe.model.unused(recipe.arguments) == list(idle)
        job = Job.of(recipe, recipe.units(cohort), split)
        return cpu.complete(job, engine.inputs(recipe, cohort), Backend(torch.device("cpu")), id)

    changed = fit(f"model.{switch}", *(f"model.{key}={value}" for key, value in idle.items()))
    assert (changed.probabilities == fit(f"model.{switch}").probabilities).all()
