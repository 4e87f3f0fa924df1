"""A sweep from start to end. It stands between the sweeper, which proposes jobs, and their launcher."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from fmri_cli.actions.evaluate import is_dry_run
from fmri_cli.actions.session import Session
from fmri_cli.commands import overrides_of, parse
from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_bytes
from fmri_cli.messages import explain
from fmri_cli.reporting.marks import SELECTED
from fmri_cli.reporting.runs import load_run
from fmri_cli.sweeps.here import Here
from fmri_cli.sweeps.launching import Launching
from fmri_cli.sweeps.plan import Job, Planner
from fmri_cli.sweeps.record import Outcome, Record
from fmri_cli.sweeps.summary import summarise
from fmri_cli.sweeps.worker import visible_gpus

OBJECTIVE = "auc"


def run(config: DictConfig, arguments: Sequence[str]) -> int:
    """Run the sweep that these command-line arguments ask for. Returns the exit status."""
    gc.freeze()  # or every full collection walks through all that torch and pandas have imported
    OmegaConf.register_new_resolver("gpus", lambda: max(1, len(visible_gpus())), replace=True)
    with open_dict(config):
        del config.hydra.callbacks.sweeping
    context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
    context.callbacks.on_multirun_start(config=config, config_name=config.hydra.job.config_name)
    supervisor = Supervisor(config, context)
    typed = [str(o.input_line) for o in parse(overrides_of(arguments)) if not o.is_hydra_override()]
    configured = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    if config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        jobs = supervisor.check(BasicSweeper.split_arguments(parse([*configured, *typed]), None)[0])
        if not supervisor.dry and not all(job.error for job in jobs):
            supervisor.run(jobs)
    else:
        _search(supervisor, typed)
    if supervisor.dry or not supervisor.started:
        return int(any(job.error for job in supervisor.jobs))
    status = summarise(supervisor.jobs, supervisor.record, supervisor.session.progress, arguments, configured)
    context.callbacks.on_multirun_end(config=config, config_name=config.hydra.job.config_name)
    return status


class _DryRunEnded(Exception):
    pass


class Supervisor:
    def __init__(self, config: DictConfig, context: HydraContext) -> None:
        self.config, self.context = config, context
        self.dry, self.started = is_dry_run(config), False
        self.session, self.record = Session(), Record(Path(config.hydra.sweep.dir))
        self.jobs: list[Job] = []
        self._launching = Launching(config, context, self.record)
        self._in_process = self._launching.kind == "Basic"
        self._planner = Planner(config, context.config_loader, self.session, not self._in_process)
        self._first_of_run: dict[Any, Job] = {}

    def check(self, proposed: Sequence[Sequence[str]]) -> list[Job]:
        """Check these jobs, and say what there is to do."""
        jobs: list[Job] = []
        with self.session.progress.task("Checking the jobs", len(proposed)) as advance:
            for overrides in proposed:
                jobs.append(self._planner.check(len(self.jobs) + len(jobs), tuple(overrides)))
                advance(1)
        self.jobs += jobs
        for job in jobs:
            if job.error:
                print(f"{self.title(job)} is not valid: {explain(job.error)}", file=sys.stderr, flush=True)
            elif self._twin(job) is not job:
                self._note(f"{self.title(job)} is the same run as job {self._twin(job).number}.")
            elif self.dry:
                work = (
                    f"{len(job.missing)} fits to make in {job.run.folder.path}"
                    if job.run
                    else "not checked further"
                )
                self._note(f"{self.title(job)}: {'finished' if job.finished else work}")
        invalid, finished = (
            sum(bool(job.error) for job in jobs),
            sum(self._twin(job).finished for job in jobs),
        )
        fits = len(frozenset().union(*(job.missing for job in jobs)))
        self._note(
            "Dry run. "
            * self.dry
            + f"Jobs: {len(jobs) - invalid - finished} to run, {finished} finished earlier, "
            f"{invalid} not valid. Different fits to make: {fits}."
        )
        return jobs

    def run(self, jobs: Sequence[Job]) -> None:
        """Run those that are valid and unfinished. Afterwards each has an outcome."""
        if not self.started:
            write_bytes(self.record.folder / "multirun.yaml", OmegaConf.to_yaml(self.config).encode())
            self.started = True
        unfinished = []
        for job in jobs:
            if job.error:
                self.record.fail(job.overrides, job.error)
            elif job.finished and job.run:
                self.record.finish(job.overrides, job.run.folder.path)
            elif self._twin(job) is job:
                self.record.write(job.overrides, Outcome("waiting"))
                unfinished.append(job)
        if self._in_process:
            Here(self.context, self.session, self.record, self.title).run(unfinished)
        else:
            self._launching.run(unfinished)
        for job in jobs:
            if (twin := self._twin(job)) is not job:
                self.record.write(job.overrides, self.record.read(twin.overrides))
            else:
                self.record.publish(job.overrides, job.parent)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """What a sweeper asks of its launcher."""
        jobs = self.check(job_overrides)
        if self.dry:
            raise _DryRunEnded
        self.run(jobs)
        return [self._result(job) for job in jobs]

    def title(self, job: Job) -> str:
        common = set(job.overrides).intersection(*(other.overrides for other in self.jobs))
        own = " ".join(override for override in job.overrides if override not in common)
        return f"Job {job.number}" + f" ({own})" * bool(own)

    def _twin(self, job: Job) -> Job:
        """The first job with this one's run. They may differ in a setting that the model ignores."""
        if not job.run:
            return job
        key = (job.run.folder.path, *(recipe.name for recipe in job.run.experiment.baselines))
        return self._first_of_run.setdefault(key, job)

    def _result(self, job: Job) -> JobReturn:
        outcome = self.record.read(job.overrides)
        if outcome.status == "finished" and outcome.folder and job.run:
            score = load_run(outcome.folder).score(OBJECTIVE)[0]
            return JobReturn(job.overrides, status=JobStatus.COMPLETED, _return_value=score)
        error = UserError(outcome.error or "Only action=evaluate has a score to search by.")
        return JobReturn(job.overrides, status=JobStatus.FAILED, _return_value=error)

    def _note(self, text: str) -> None:
        self.session.progress.note(text)


def _search(supervisor: Supervisor, typed: list[str]) -> None:
    """Let a sweeper such as Optuna's propose the jobs."""
    config, settings = supervisor.config, supervisor.config.hydra.sweeper
    if settings._target_.endswith(".OptunaSweeper"):
        settings.direction, settings.max_failure_rate = "maximize", 1.0
        if settings.sampler.get("seed", 0) is None:  # the same command then meets its finished trials again
            settings.sampler.seed = 0
        if supervisor.dry:
            settings.n_jobs, settings.storage = settings.n_trials, None
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=supervisor.context, task_function=id, config=config
    )
    getattr(sweeper, "sweeper", sweeper).launcher = supervisor  # Hydra's plugins delegate to an inner sweeper
    try:
        sweeper.sweep(typed)
    except _DryRunEnded:
        return
    except ValueError:  # there is no best trial
        if not supervisor.jobs or any(
            supervisor.record.read(job.overrides).status != "failed" for job in supervisor.jobs
        ):
            raise
    if (best := supervisor.record.folder / "optimization_results.yaml").exists():
        write_bytes(best, f"# {SELECTED}\nselected: true\nmetric: {OBJECTIVE}\n".encode() + best.read_bytes())
