"""Sweeps through joblib and submitit. `make test-slurm` runs one through a real Slurm."""

import os
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hydra.core.utils import run_job
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from fmri_cli.core.parallel import cores
from fmri_cli.sweeps import launching, worker
from fmri_cli.sweeps.record import Record
from tests.helpers import ROOT, read, run
from tests.sweeping import LINEAR, jobs, last_sweep, main

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.all_cores]


@pytest.mark.parametrize(
    "launcher", [["hydra/launcher=gpus", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]]
)
def test_workers_give_the_same_result_and_finished_jobs_are_not_launched(launcher, monkeypatch):
    Path("my/model").mkdir(parents=True)
    Path("my/model/mine.yaml").write_text((ROOT / "conf/model/linear.yaml").read_text())
    sweep = ["-m", *LINEAR[:3], *LINEAR[4:], "model=mine", "-cd", "my", "model.penalties=[1],[-1]", *launcher]
    assert main(*sweep) == 1
    get_reusable_executor(reuse=True).shutdown()  # its threads would keep later tests from forking
    assert list(jobs()["status"]) == ["finished", "failed"]
    folder = Path(jobs()["folder"][0])
    assert (folder / "roc.png").stat().st_size  # so another process made it
    assert read(folder, "predictions.csv").equals(
        read(run(*LINEAR, "model.penalties=[1]", "out=here"), "predictions.csv")
    )
    assert (last_sweep() / "comparison.png").exists()
    monkeypatch.setattr("fmri_cli.reporting.comparing.page.write_figure_and_page", lambda *_: None)
    monkeypatch.setattr(launching.Launching, "_launch", None)
    assert main(*sweep) == 1
    assert list(jobs()["status"]) == ["finished", "failed"]


def test_a_killed_worker_fails_its_job_and_the_others_go_on(monkeypatch):
    launched = []

    def launch(self, batch):
        launched.append([job.number for job in batch])
        self.record.start(batch[0].overrides, None)
        return TerminatedWorkerError()

    monkeypatch.setattr(launching.Launching, "_launch", launch)
    assert main("-m", *LINEAR, "cv.seed=0,1,2", "hydra/launcher=gpus", "out=runs") == 1
    assert launched == [[0, 1, 2], [1, 2], [2]]
    notices = [path.read_text() for path in Path("runs").glob("*.failed.json")]
    assert ["Its process ended early" in notice for notice in notices] == [True] * 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_slurm_preset_fails_without_a_gpu(monkeypatch):
    def launch(self, overrides, first):
        """What a node does with each job."""
        asked.update(self.params)
        for own in overrides:
            config = self.hydra_context.config_loader.load_sweep_config(self.config, list(own))
            run_job(self.task_function, config, "hydra.sweep.dir", None, self.hydra_context)

    asked = {}
    plugin = import_module("hydra_plugins.hydra_submitit_launcher.submitit_launcher")
    monkeypatch.setattr(plugin.BaseSubmititLauncher, "launch", launch)
    monkeypatch.setattr(worker, "_sessions", [])
    monkeypatch.setattr(torch, "set_num_threads", id)
    sweep = ["-m", *LINEAR, "device=auto", "hydra/launcher=slurm", "hydra.launcher.account=lab"]
    assert main(*sweep) == 1
    assert (asked["gpus_per_node"], asked["account"]) == (1, "lab")
    assert "This job asked for a GPU" in jobs()["error"][0]
    assert main(*sweep, "hydra.launcher.gpus_per_node=null") == 0
    assert (last_sweep() / "comparison.csv").exists()


def test_each_worker_takes_a_gpu_of_its_own_and_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "4,7"})
    monkeypatch.setattr(
        worker,
        "torch",
        SimpleNamespace(
            cuda=SimpleNamespace(device_count=lambda: 2), set_num_threads=id, get_num_threads=lambda: 64
        ),
    )
    monkeypatch.setattr(worker, "_seats", [])
    each, taken = worker.Worker(Record(Path()), 1, worker.visible_gpus()), []
    for ended in (None, None, 0, None):
        if ended is not None:
            worker._seats[ended].release()
        monkeypatch.setattr(worker, "_sessions", [])
        worker._settle(each)
        taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert (taken, cores()) == (["4", "7", "4", "4"], 1)


def test_a_slurm_allocation_limits_the_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    assert cores() == 6
