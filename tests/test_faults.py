"""Kills, full disks and damage. Nothing finished is lost, and the result equals an undisturbed run's."""

import itertools
import os
import shutil
import signal
import sys
from contextlib import chdir
from functools import cache, partial
from pathlib import Path

import pytest

from fmri_cli.actions import evaluate
from fmri_cli.actions.session import Session
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.core.files import atomic, write_bytes
from fmri_cli.core.parallel import Background
from tests import faults
from tests.applying import predict
from tests.faults import DAMAGES, FORK, KILLED, Forked, finished_fits, litter, results
from tests.sweeping import count_fits, main

pytestmark = [
    pytest.mark.usefixtures("no_figures"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs to fork"),
]
# With fewer regions, nothing would be cached.
DATA = ("data.size=16", "data.regions=64", "data.length=40", "data.rescanned=0", "data.sites=1")
LINEAR = (*DATA, "model=linear", "cv.folds=2", "baselines=[]")
TUNED = (*LINEAR, "tune.connectivity=[pearson,log]", "tune.folds=2")
SWEEP = ("-m", *LINEAR, "cv.seed=0,1", "out=run")


@cache
def experiment_of(*overrides):
    """Composing takes longer than these runs."""
    return Session().experiment(compose([*overrides, "device=cpu", "cache=cache", "out=run"]))


def command(*overrides):
    experiment = experiment_of(*overrides)
    return lambda: evaluate.Run.of(experiment, Session()).complete(figures=False)


def undisturbed(work):
    Path("undisturbed").mkdir()
    with chdir("undisturbed"):
        work()
        return results("run")


def assert_carries_on(work, expected):
    kept = finished_fits("run")
    work()
    assert finished_fits("run").items() >= kept.items()
    assert results("run") == expected
    assert not litter("run")


def at_each_moment(work, fault, every):
    """Yields how `work` ended each time, in a new folder, until it is done before the fault comes."""
    expected = undisturbed(work)
    for after in itertools.count(0, every):
        Path(str(after)).mkdir()
        with chdir(str(after)):
            status, said = Forked(work, fault(after)).result()
            if status == 0:
                assert after > 2 * every
                return
            yield status, said
            assert_carries_on(work, expected)


@pytest.mark.parametrize(("overrides", "every"), [(LINEAR, 9), (TUNED, 47)])
def test_a_killed_run_carries_on(overrides, every):
    assert {status for status, _ in at_each_moment(command(*overrides), faults.killed, every)} == {KILLED}


def test_a_run_that_dies_inside_a_write_carries_on():
    work = command(*LINEAR)
    expected = undisturbed(work)
    for size, cache_gb in ((50, 1), (700, 0), (9000, 0)):  # in the cache, in run.json, in a fit
        doomed = command(*LINEAR, f"cache_gb={cache_gb}")
        assert Forked(doomed, faults.killed_inside_a_write(size)).result()[0] == -signal.SIGXFSZ
        assert size in [path.stat().st_size for path in litter()]
    assert_carries_on(work, expected)


def test_a_full_disk_is_explained_and_the_run_carries_on():
    for status, said in at_each_moment(command(*LINEAR), partial(faults.full, under="run"), 13):
        assert (status, litter()) == (1, [])
        assert said.splitlines()[-1].startswith("No space is left to write")


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.setattr("fmri_cli.reporting.comparing.page.write_figure_and_page", lambda *_: None)
    return partial(main, *SWEEP)


def test_a_sweep_carries_on_after_kills_and_a_full_disk(sweep):
    expected = undisturbed(sweep)
    assert Forked(sweep, faults.killed(33, "run")).result()[0] == KILLED
    kept = finished_fits("run")
    status, said = Forked(sweep, faults.full(45)).result()
    assert status == 1 and "No space is left" in said and "Traceback" not in said
    assert kept and finished_fits("run").items() >= kept.items()
    assert_carries_on(sweep, expected)


def test_a_report_that_cannot_even_record_its_failure_prints_no_traceback(sweep, monkeypatch):
    monkeypatch.setattr("fmri_cli.core.parallel.wait_until_safe_to_fork", lambda: True)
    monkeypatch.setattr(evaluate.Run, "report", lambda *_: [faults.full(0)(), Path("table").touch()])
    with Path("errors").open("a") as errors:
        status, _ = Forked(lambda: [setattr(sys, "stderr", errors), sweep()][1]).result()
    said = Path("errors").read_text()
    assert status == 1 and "This job failed: No space is left" in said and "Traceback" not in said


@pytest.mark.parametrize("fault", [faults.read_only("cache"), faults.full(20, "cache")])
def test_a_cache_that_takes_nothing_is_reported_once_and_holds_no_space(fault):
    work = command(*LINEAR)
    expected = undisturbed(work)
    status, said = Forked(lambda: [work(), work()], fault).result()
    assert (status, said.count("Going on without the cache")) == (0, 1)
    assert results("run") == expected
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_a_warm_cache_is_used_read_only_and_a_damaged_one_is_mended():
    work = command(*LINEAR)
    expected, entries = undisturbed(work), results("undisturbed/cache")
    shutil.copytree("undisturbed/cache", "cache")
    status, said = Forked(work, faults.read_only("cache")).result()
    assert status == 0 and "without the cache" not in said
    for name, damage in zip(entries, itertools.cycle(DAMAGES)):
        Path("cache", name).write_bytes(damage(Path("cache", name).read_bytes()))
    for cache_faults in ([faults.read_only("cache")], []):
        shutil.rmtree("run")
        assert Forked(work, *cache_faults).result()[0] == 0
        assert results("run") == expected
    for name in entries:
        assert Path("cache", name).read_bytes() == Path("undisturbed/cache", name).read_bytes()


def test_only_abandoned_parts_leave_the_cache():
    old, new = (Path(f"cache/arrays/00/.{name}.entry.{'0' * 12}.partial") for name in "ab")
    for path in (old, new):
        write_bytes(path, b"half")
    os.utime(old, (0, 0))
    command(*LINEAR)()
    assert litter() == [new]


@pytest.mark.parametrize(
    ("name", "refits"),
    [
        ("fits/linear/repeat0-fold0.json", 1),
        ("fits/linear/repeat0-fold1.safetensors", 1),
        ("fits/cohort.json", 0),
        ("fits/linear.answers.json", 0),
    ],
)
def test_a_damaged_file_of_the_fits_is_never_used_and_is_made_again(name, refits, monkeypatch):
    work = command(*LINEAR)
    work()
    expected, path, fitted = results("run"), Path("run", name), count_fits(monkeypatch)
    for damage in DAMAGES:
        path.write_bytes(damage(path.read_bytes()))
        run = evaluate.Run.of(experiment_of(*LINEAR), Session())
        assert run.missing() or not run.folder.is_finished(
            run.experiment.yaml, figures=False
        )  # as sweeps ask
        with monkeypatch.context() as patch, pytest.raises(UserError, match="damaged"):
            patch.setattr("fmri_cli.training.replay.applied_code", str)
            predict("run", *DATA)
        work()
        assert run.folder.is_finished(run.experiment.yaml, figures=False)
        assert results("run") == expected
    assert len(fitted) == refits * len(DAMAGES)


def test_a_damaged_record_costs_no_fit_and_lets_no_other_run_in():
    work = command(*LINEAR)
    work()
    expected, path = results("run"), Path("run/run.json")
    for damage in DAMAGES:
        path.write_bytes(damage(path.read_bytes()))
        with pytest.raises(UserError, match=r"run\.json is damaged"):
            predict("run", *DATA)
        with pytest.raises(UserError, match="Choose another out"):
            command(*TUNED)()
        assert_carries_on(work, expected)


def test_eight_jobs_on_one_cold_cache():
    work = command(*LINEAR)
    expected, start = undisturbed(work), FORK.Barrier(8)
    Path("cache").mkdir()
    for pair in "abcd":  # each two also share their run's folder
        Path(pair).mkdir()
        Path(pair, "cache").symlink_to("../cache")
    jobs = [Forked(work, partial(os.chdir, pair), start.wait) for pair in "abcd" * 2]
    for status, said in (job.result() for job in jobs):
        assert status == 0 and "without the cache" not in said
    assert [results(f"{pair}/run") for pair in "abcd"] == [expected] * 4
    assert results("cache") == results("undisturbed/cache")
    assert not litter()


def test_a_writer_that_is_overtaken_does_not_fail():
    bystander = Path(f".file.txt.{'0' * 12}.partial")
    bystander.touch()
    with atomic(Path("file")) as slow:
        slow.write(b"slow")
        write_bytes(Path("file"), b"quick")
    assert (Path("file").read_bytes(), litter()) == (b"quick", [Path(bystander)])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_background_work_ends_with_its_parent(how, monkeypatch):
    monkeypatch.setattr("fmri_cli.core.parallel.wait_until_safe_to_fork", lambda: True)
    begun = FORK.Semaphore(0)
    parent = Forked(lambda: [Background().start(lambda: [begun.release(), signal.pause()]), signal.pause()])
    assert begun.acquire(timeout=300)
    os.kill(parent.process.pid, how)
    assert parent.result()[0] == -how
