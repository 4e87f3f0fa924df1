"""What a launcher runs in its own processes, here or on a cluster's nodes."""

import importlib
import os
import platform
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fmri_cli.actions.evaluate import Run
from fmri_cli.actions.session import Session
from fmri_cli.core.errors import UserError
from fmri_cli.core.parallel import cores, exit_with_parent
from fmri_cli.sweeps.record import Record

# These last as long as the process, over all the jobs that it is given.
_seats: list[BaseFileLock] = []
_sessions: list[Session] = []


@dataclass(frozen=True)
class Worker:
    record: Record
    cores: int | None = None  # each worker's share, where several run on one machine
    gpus: tuple[str, ...] = ()  # the ones to share out, as CUDA_VISIBLE_DEVICES names them
    needs_gpu: bool = False

    def __call__(self, config: DictConfig) -> None:
        overrides = tuple(HydraConfig.get().overrides.task)
        with self.record.attempt(overrides):
            session = _settle(self)
            if self.needs_gpu and config.device != "cpu" and not torch.cuda.is_available():
                raise UserError(
                    f"This job asked for a GPU, and torch {torch.__version__} finds none on "
                    f"{platform.node()}. Check the partition and torch's build, or use CPUs with "
                    "hydra.launcher.gpus_per_node=null."
                )
            if config.action != "evaluate":
                self.record.finish(overrides, other_action(config))
                return
            run = Run.of(session.experiment(config), session, sweep=True)
            self.record.start(overrides, run.folder.path)
            self.record.finish(overrides, run.complete())


def other_action(config: DictConfig) -> Path | None:
    folder = importlib.import_module(f"fmri_cli.actions.{config.action}").run(config, sweep=True)
    return folder if isinstance(folder, Path) else None


def visible_gpus() -> tuple[str, ...]:
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(named.split(",")[:count] if named else map(str, range(count)))


def _settle(worker: Worker) -> Session:
    """Once in each process, before CUDA starts: take a GPU and a share of the cores."""
    if _sessions:
        return _sessions[0]
    exit_with_parent()  # joblib's workers would go on training. submitit's have no parent
    if worker.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = worker.gpus[
            _take_a_seat(worker.record.folder) % len(worker.gpus)
        ]
    if worker.cores:
        os.environ["LOKY_MAX_CPU_COUNT"] = str(worker.cores)
        cores.cache_clear()
    torch.set_num_threads(min(cores(), torch.get_num_threads()))
    _sessions.append(Session())
    return _sessions[0]


def _take_a_seat(folder: Path) -> int:
    """The lowest number that no living worker has. A job's number would not do: jobs end out of turn."""
    seat = 0
    while True:
        try:
            lock = FileLock(folder / f".seat{seat}.lock")
            lock.acquire(timeout=0)
        except Timeout:
            seat += 1
        else:
            _seats.append(lock)
            return seat
