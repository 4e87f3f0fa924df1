"""The fit loop: who is trained on, when it stops, and that results repeat."""

import itertools
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch import nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.parallel import wait_until_safe_to_fork
from fmri_cli.training import cpu, cuda, loop
from fmri_cli.training.backend import Backend, choose_precision
from fmri_cli.training.job import Job
from fmri_cli.training.network import Network
from fmri_cli.training.store import load_fit
from tests.helpers import QUICK, SMALL, prepare, read, run

pytestmark = pytest.mark.usefixtures("no_figures")
CPU = Backend(torch.device("cpu"))


def drain(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


class OneLossPerScan(nn.Module):
    """Its gradient is the weight with which each scan was trained on."""

    inputs = ("frames",)

    def __init__(self, shapes):
        super().__init__()
        self.loss_of = nn.Parameter(torch.zeros(100))
        self.seen = torch.zeros(100)
        self.loss_of.register_hook(lambda gradient: self.seen.add_(gradient) * 0)

    def forward(self, frames):
        return torch.zeros(len(frames), 2), self.loss_of[frames]


def network_of(*overrides, model=None, padded=False):
    recipe, cohort, splits, engine = prepare(*SMALL, *QUICK, *overrides)
    recipe = replace(recipe, model=model, arguments={}) if model else recipe
    inputs, job = engine.inputs(recipe, cohort), Job.of(recipe, cohort, splits[0])
    if model:
        inputs = inputs.derive("frames", lambda rows: rows, now=True)
    feed, _ = loop.fit_transforms(job, inputs)
    backend = Replays(CPU.device) if padded else CPU
    return Network(loop.build_model(job, feed)[0], feed, job, backend), job, cohort


@pytest.mark.parametrize(
    "spare", [-50, 0, 1, "half"], ids=["under a batch", "one batch", "one over", "several"]
)
@pytest.mark.parametrize("padded", [False, True])
def test_every_training_person_weighs_the_same(spare, padded):
    scans = len(network_of("data.rescanned=0.5", model=OneLossPerScan)[1].train.rows)
    size = 4 if spare == "half" else scans - spare
    network, job, cohort = network_of(
        "data.rescanned=0.5", f"train.batch_size={size}", model=OneLossPerScan, padded=padded
    )
    drain(network.epoch(np.random.default_rng(0).permutation(scans)))
    weight = (
        cohort.scans.assign(seen=network.model.seen[: len(cohort.scans)].numpy())
        .groupby("person")["seen"]
        .sum()
    )
    trained = weight[list(job.split.train)]
    assert scans > len(trained)
    assert trained.min() > 0
    np.testing.assert_allclose(trained, trained.mean(), rtol=1e-5)
    assert not weight.drop(trained.index).any()


def test_predicting_twice_or_in_another_order_gives_the_same_answer():
    network, job, _ = network_of("train.batch_size=4")
    drain(network.epoch(np.arange(len(job.train.rows))))
    first, second = (drain(network.predict(job.test_rows)) for _ in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(drain(network.predict(job.test_rows[::-1].copy())).flip(0), first)


def first_fit(*overrides):
    return load_fit(run(*SMALL, *QUICK, *overrides) / "fits/gnn_lstm/repeat0-fold0.json")


def test_training_stops_after_its_patience_and_keeps_the_best_epoch():
    noisy = ["data.effect=0", "train.lr=0.02", "train.monitor=loss"]
    stopped = first_fit(*noisy, "train.epochs=30", "train.patience=2")
    best = int(np.argmin(stopped.history.curves["validation_loss"])) + 1
    assert (stopped.history.chosen, stopped.history.steps[-1]) == (best, best + 2)
    np.testing.assert_array_equal(
        first_fit(*noisy, f"train.epochs={best}").probabilities, stopped.probabilities
    )
    assert len(first_fit(*noisy, f"train.epochs={best + 4}", "train.patience=null").history.steps) == best + 4


def test_without_a_monitor_the_validation_people_are_trained_on():
    watched, unwatched = first_fit(), first_fit("train.monitor=null")
    assert (
        set(unwatched.split.train)
        == {*watched.split.train, *watched.split.validation}
        != set(watched.split.train)
    )
    assert list(unwatched.history.curves) == ["train_loss"]


@pytest.mark.all_cores
def test_the_same_seed_gives_the_same_predictions_resumed_or_not():
    whole = run(*SMALL, *QUICK, "out=whole", "cache=one")
    shutil.copytree(whole, "resumed")
    next(whole.parent.glob("resumed/fits/*/repeat0-fold1.json")).unlink()
    expected = (whole / "predictions.csv").read_bytes()
    for out, cache in (("resumed", "one"), ("again", "two")):
        assert (
            run(*SMALL, *QUICK, f"out={out}", f"cache={cache}") / "predictions.csv"
        ).read_bytes() == expected


@pytest.mark.all_cores
def test_a_fit_does_not_depend_on_which_others_ran():
    alone, among_others = first_fit(), first_fit("cv.repeats=2", "baselines=[linear]")
    for name, weights in alone.state.items():
        np.testing.assert_array_equal(weights, among_others.state[name])


def test_seed_moves_training_and_cv_seed_moves_splits():
    base, trained, split = (run(*SMALL, *QUICK, extra) for extra in ("seed=0", "seed=1", "cv.seed=1"))
    assert read(base, "splits.csv").equals(read(trained, "splits.csv"))
    assert not read(base, "predictions.csv").equals(read(trained, "predictions.csv"))
    assert not read(base, "splits.csv").equals(read(split, "splits.csv"))


def test_workers_with_several_threads_each(monkeypatch):
    """What a machine with more cores than folds does."""
    expected = first_fit("cv.folds=2", "out=few")
    monkeypatch.setattr(cpu, "cores", lambda: 4)
    np.testing.assert_allclose(
        first_fit("cv.folds=2", "out=many").probabilities, expected.probabilities, atol=1e-3
    )


def test_bf16_follows_fp32():
    half, full = (first_fit(f"train.precision={precision}").probabilities for precision in ("bf16", "fp32"))
    assert 0 < np.abs(half - full).max() < 0.15


@pytest.mark.parametrize("native", [False, True])
def test_bf16_only_where_the_cpu_has_it(native, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert choose_precision("auto", CPU.device) == ("bf16" if native else "fp32")


@pytest.mark.all_cores
def test_divergence_is_explained(device):
    with pytest.raises(UserError, match=r"diverged in epoch .* Lower train\.lr"):
        run(*SMALL, *QUICK, "train.lr=1e30", "train.epochs=5", f"device={device}")


class Replays(Backend):
    def capture(self, action, undo):
        return action


class WarmsUp(Backend):
    """What capturing does to a fit, without a GPU: trial calls that must leave no trace."""

    def capture(self, action, undo):
        with torch.random.fork_rng(devices=[]):
            action()
            action()
        undo()
        return action


def test_warming_up_leaves_no_trace():
    recipe, cohort, splits, engine = prepare(*SMALL, *QUICK)
    job, inputs = Job.of(recipe, cohort, splits[0]), engine.inputs(recipe, cohort)
    plain, warmed = (
        drain(loop.fit(job, inputs, backend)) for backend in (Replays(CPU.device), WarmsUp(CPU.device))
    )
    assert warmed.history == plain.history
    np.testing.assert_array_equal(warmed.probabilities, plain.probabilities)


@pytest.mark.parametrize("room", [0, 1, 3, 50])
def test_the_gpu_scheduler_runs_as_many_fits_as_memory_holds(room, monkeypatch):
    """The real scheduler and fits, on a stand-in for a GPU that has `room` for so many."""
    recipe, cohort, splits, engine = prepare(*SMALL, *QUICK, "cv.folds=20", "features.windows.count=2")
    jobs, inputs = [Job.of(recipe, cohort, split) for split in splits], engine.inputs(recipe, cohort)
    resident, peaks, progress, fit = set(), [], [], loop.fit

    def fit_in_memory(job, *arguments):
        if len(resident) == room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        resident.add(job.split.fold)
        peaks.append(len(resident))
        result = yield from fit(job, *arguments)
        resident.remove(job.split.fold)
        return result

    ready = itertools.cycle([False, False, False, False, True])
    stand_in = MagicMock(**{"cuda.Stream.return_value.query.side_effect": ready.__next__})
    monkeypatch.setattr(cuda, "torch", stand_in)
    monkeypatch.setattr(cuda, "gc", MagicMock())
    monkeypatch.setattr(loop, "fit", fit_in_memory)
    if not room:
        with pytest.raises(torch.OutOfMemoryError):
            list(cuda.run(jobs, inputs, CPU, progress.append))
        return
    assert sorted(fit.split.fold for _, fit in cuda.run(jobs, inputs, CPU, progress.append)) == list(
        range(20)
    )
    assert min(room, 10) <= max(peaks) <= min(room, cuda.MAX_SIDE_BY_SIDE)
    assert sum(progress) == pytest.approx(20)


def test_no_fork_while_another_thread_is_alive():
    release = threading.Event()
    thread = threading.Thread(target=release.wait)
    thread.start()
    try:
        assert not wait_until_safe_to_fork()
    finally:
        release.set()
        thread.join()


@pytest.mark.skipif(sys.platform != "linux", reason="forks on Linux only")
def test_no_fork_while_a_native_thread_is_at_work():
    """Such as one that Python has joined, and that is still cleaning up."""
    script = """
import _thread, hashlib, time
from fmri_cli.core.parallel import wait_until_safe_to_fork
assert wait_until_safe_to_fork()
_thread.start_new_thread(hashlib.pbkdf2_hmac, ("sha256", b"", b"", 10**9))
time.sleep(0.5)
assert not wait_until_safe_to_fork(0.1)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
