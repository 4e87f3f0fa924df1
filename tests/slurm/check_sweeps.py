"""Sweeps through a real Slurm. `run.sh` starts one, and then these tests."""

import signal
import subprocess
import time
from pathlib import Path

import psutil

from tests.helpers import SMALL, command, read, run, start
from tests.sweeping import LINEAR, NETWORK, jobs, last_sweep

SLURM = ["-m", "hydra/launcher=slurm", "hydra.launcher.cpus_per_task=2"]
ON_CPUS = [*SLURM, "hydra.launcher.gpus_per_node=null"]


def slurm(*words):
    return subprocess.check_output(words, text=True)


def submitted():
    return len(list(last_sweep().glob(".submitit/*/*_submitted.pkl")))


def test_an_array_runs_and_only_unfinished_jobs_are_submitted_again():
    sweep = [*ON_CPUS, *LINEAR, "hydra.launcher.partition=short", "hydra.launcher.account=lab"]
    sweep += ["hydra.launcher.timeout_min=20", "hydra.launcher.array_parallelism=1"]
    status, output, errors = command(*sweep, "connectivity=log,pearson")
    assert status == 0, errors
    assert "selected" in output
    assert submitted() == 2
    job = slurm("scontrol", "show", "job")
    for asked in (
        "Partition=short",
        "Account=lab",
        "TimeLimit=00:20:00",
        "ArrayTaskThrottle=1",
        "CPUs/Task=2",
    ):
        assert asked in job
    assert command(*sweep, "connectivity=log,pearson,partial")[0] == 0
    assert (submitted(), list(jobs()["status"])) == (1, ["finished"] * 3)


def test_a_job_that_finds_no_gpu_fails():
    assert command(*SLURM, *LINEAR, "device=auto", "out=runs")[0] == 1
    assert "TresPerNode=gres:gpu:1" in slurm("scontrol", "show", "job")
    assert "This job asked for a GPU" in next(Path("runs").glob("*.failed.json")).read_text()


def test_a_refused_submission_is_explained():
    status, _, errors = command(*SLURM, *SMALL, "model=majority", "hydra.launcher.partition=none")
    assert status == 1
    assert "invalid partition" in errors
    assert "Traceback" not in errors


def test_a_requeued_job_carries_on(no_figures):
    overrides = [*NETWORK, "cv.folds=8", "train.epochs=40", "train.patience=null"]
    process = start(*ON_CPUS, *overrides, "out=runs")
    while not (kept := {path: path.stat().st_mtime_ns for path in Path("runs").glob("*/fits/*/*.json")}):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    name = slurm("squeue", "--noheader", "--format=%i").strip()
    slurm("scancel", f"--signal={signal.SIGUSR2.name}", name)  # as Slurm does before the time limit
    while "PD" not in slurm("squeue", "--noheader", "--format=%t"):
        assert process.poll() is None, process.communicate()
        time.sleep(0.2)
    assert not [p for p in psutil.process_iter(["cmdline"]) if "submitit.core._submit" in p.info["cmdline"]]
    slurm("scontrol", "update", f"JobId={name}", "StartTime=now")
    _, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    assert "Restarts=1" in slurm("scontrol", "show", "job", name)
    assert "fits were finished earlier" in next(last_sweep().glob(".submitit/*/*.out")).read_text()
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    undisturbed = run(*overrides, "out=undisturbed")
    assert read(jobs()["folder"][0], "predictions.csv").equals(read(undisturbed, "predictions.csv"))
