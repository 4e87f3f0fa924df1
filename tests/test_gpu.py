"""The CUDA path: graphs, streams, random generators and memory."""

import numpy as np
import pytest
import torch

from fmri_cli.core.errors import UserError
from fmri_cli.training import cuda
from fmri_cli.training.backend import Backend
from fmri_cli.training.job import Job
from tests.helpers import QUICK, SMALL, prepare, run, score

pytestmark = pytest.mark.gpu


def fits(backend, *overrides, folds=slice(None)):
    recipe, cohort, splits, engine = prepare(
        *SMALL, "cv.folds=4", "train.epochs=3", "device=cuda", *overrides
    )
    jobs = [Job.of(recipe, cohort, split) for split in splits[folds]]
    found = cuda.run(jobs, engine.inputs(recipe, cohort), backend, lambda _: None)
    return [fit for _, fit in sorted(found)]


def assert_close(first, second, tolerance):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(
            a.history.curves["train_loss"], b.history.curves["train_loss"], atol=tolerance
        )
        np.testing.assert_allclose(a.probabilities, b.probabilities, atol=tolerance)


@pytest.fixture
def gpu():
    return torch.device("cuda", 0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_captured_step_follows_the_eager_one(gpu, precision):
    """With dropout and a changing rate, so warm-up must restore weights, optimiser and random state."""
    overrides = ("train.lr_every=1", "train.lr_factor=0.5")
    captured, eager = (fits(kind(gpu, precision), *overrides) for kind in (cuda.GraphBackend, Backend))
    assert_close(captured, eager, 1e-4)
    for name, weights in captured[0].state.items():
        np.testing.assert_allclose(weights, eager[0].state[name], atol=1e-4)


def test_the_compiled_step_follows_the_eager_one(gpu):
    compiled = fits(cuda.GraphBackend(gpu, compile=True), "model.dropout=0")
    assert_close(compiled, fits(Backend(gpu), "model.dropout=0"), 5e-3)


def test_the_gpu_follows_the_cpu(gpu):
    recipe, cohort, splits, engine = prepare(*SMALL, *QUICK, "model.dropout=0", "train.precision=fp32")
    job = Job.of(recipe, cohort, splits[0])
    on_cpu = list(engine.run([job], engine.inputs(recipe, cohort), 100, lambda _: None))
    assert_close(fits(cuda.GraphBackend(gpu), *QUICK, "model.dropout=0", folds=slice(1)), on_cpu, 1e-2)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_fit_does_not_depend_on_its_neighbours(gpu, compiled):
    backend = cuda.GraphBackend(gpu, compile=compiled)
    assert_close(fits(backend)[2:3], fits(backend, folds=slice(2, 3)), 1e-5)


def test_more_fits_than_streams(gpu):
    many = fits(cuda.GraphBackend(gpu), "cv.folds=20", "train.epochs=1")
    assert [fit.split.fold for fit in many] == list(range(20))


@pytest.fixture
def limit_memory():
    def limit(size):
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_fits_take_turns_when_memory_is_short(gpu, limit_memory):
    large = ("data.regions=200", "model.hidden=128")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    expected = fits(cuda.GraphBackend(gpu), *large)
    limit_memory(0.55 * (torch.cuda.max_memory_reserved() - before))
    failures = torch.cuda.memory_stats()["num_ooms"]
    assert_close(fits(cuda.GraphBackend(gpu), *large), expected, 1e-3)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_exhausted_memory_is_explained(limit_memory):
    limit_memory(2e8)
    with pytest.raises(UserError, match="GPU's memory"):
        run(*SMALL, *QUICK, "device=cuda", "data.regions=200", "model.hidden=512")


def test_the_default_run_learns_on_the_gpu():
    assert score(run("device=cuda")) > 0.7
