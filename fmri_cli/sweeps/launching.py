"""Handing jobs to one of Hydra's launchers."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from joblib.externals.loky.process_executor import TerminatedWorkerError
from omegaconf import DictConfig

from fmri_cli.core.errors import UserError
from fmri_cli.core.parallel import cores
from fmri_cli.sweeps.plan import Job
from fmri_cli.sweeps.record import Record
from fmri_cli.sweeps.worker import Worker, visible_gpus


@dataclass(frozen=True)
class Launching:
    config: DictConfig
    context: HydraContext
    record: Record

    @property
    def kind(self) -> str:
        """`Basic`, `Joblib`, `Local` or `Slurm`, if it is a launcher that we know."""
        return str(self.config.hydra.launcher._target_).rpartition(".")[2].removesuffix("Launcher")

    def run(self, jobs: Sequence[Job]) -> None:
        """Returns when every job has ended. Those whose process died are recorded as failed."""
        waiting = list(jobs)
        while waiting:
            # submitit_local starts all that it is given at once.
            batch = waiting[: self._side_by_side(len(waiting))] if self.kind == "Local" else waiting
            cause = self._launch(batch)
            status = {job.number: self.record.read(job.overrides).status for job in batch}
            # When one of joblib's workers dies it stops them all. The jobs that it had not begun can go on.
            goes_on = isinstance(cause, TerminatedWorkerError) and "started" in status.values()
            ended = [job for job in batch if not (goes_on and status[job.number] == "waiting")]
            for job in ended:
                if status[job.number] in ("waiting", "started"):
                    self.record.fail(job.overrides, self._died(cause))
            numbers = {job.number for job in ended}
            waiting = [job for job in waiting if job.number not in numbers]

    def _launch(self, jobs: Sequence[Job]) -> Exception | None:
        launcher = Plugins.instance().instantiate_launcher(self.context, self._worker(len(jobs)), self.config)
        earlier = self._submitted()
        try:
            launcher.launch([job.overrides for job in jobs], jobs[0].number)
        except Exception as error:
            submitted = self._submitted() - earlier
            if self.kind in ("Local", "Slurm") and not submitted:
                raise UserError(f"No job was submitted. {error}") from error
            self._wait_for(submitted)
            return error
        return None

    def _worker(self, jobs: int) -> Worker:
        if self.kind not in ("Joblib", "Local"):
            asked = " ".join(f"{key}={value}" for key, value in self.config.hydra.launcher.items() if value)
            return Worker(self.record, needs_gpu=bool(re.search(r"\bgpus_per_\w+=|\bgres=\S*gpu", asked)))
        share = max(1, cores() // self._side_by_side(jobs))
        return Worker(self.record, share, visible_gpus() if self.kind == "Joblib" else ())

    def _side_by_side(self, jobs: int) -> int:
        asked = self.config.hydra.launcher.get("n_jobs", -1)
        return max(1, min(jobs, asked if asked > 0 else cores() + 1 + asked))

    def _submitted(self) -> set[str]:
        return {path.name.removesuffix("_submitted.pkl") for path in self._logs.glob("**/*_submitted.pkl")}

    @property
    def _logs(self) -> Path:
        return Path(
            str(self.config.hydra.launcher.get("submitit_folder", self.record.folder)).partition("%")[0]
        )

    def _wait_for(self, submitted: set[str]) -> None:
        """Hydra's submitit launcher gives up at the first job that dies, while others are still at work."""
        if self.kind == "Slurm":
            from submitit import SlurmJob

            for name in submitted:
                SlurmJob(self.config.hydra.launcher.submitit_folder, name).wait()
        elif self.kind == "Local":  # whose jobs are children of this process, named by their numbers
            for name in submitted:
                with suppress(ChildProcessError):
                    os.waitpid(int(name), 0)

    def _died(self, cause: Exception | None) -> UserError:
        logs = f" Its output is under {self._logs}." * (self.kind in ("Local", "Slurm"))
        error = UserError(f"Its process ended early: it was cancelled, or ran out of time or memory.{logs}")
        error.__cause__ = cause
        return error
