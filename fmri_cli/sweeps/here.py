"""Running a sweep's jobs in this process, so that the device waits for little."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache, partial

from hydra.core.utils import run_job
from hydra.types import HydraContext
from omegaconf import DictConfig

from fmri_cli.actions.evaluate import Run
from fmri_cli.actions.session import Session, cohort_key
from fmri_cli.core.errors import UserError
from fmri_cli.core.parallel import Background
from fmri_cli.sweeps.plan import Job
from fmri_cli.sweeps.record import Record
from fmri_cli.sweeps.worker import other_action

# Enough that few fits end alone on the device, and few enough that results keep arriving.
_FITS_IN_ONE_QUEUE = 80


@dataclass(frozen=True)
class Here:
    context: HydraContext
    session: Session
    record: Record
    title: Callable[[Job], str]

    def run(self, jobs: Sequence[Job]) -> None:
        reports = Background()
        for batch in _batches(jobs):
            runs = [job.run for job in batch if job.run and job.missing]
            if len(runs) > 1:
                self.session.progress.note(
                    f"\nJobs {', '.join(str(job.number) for job in batch)} train together."
                )
                _fit_together(runs)
            for job in batch:
                self.session.progress.note(f"\n{self.title(job)}")
                assert job.config
                task = partial(self._job, job, reports)
                run_job(task, job.config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context, False)
        reports.wait()
        for job in jobs:
            if self.record.read(job.overrides).status == "started":
                self.record.fail(job.overrides, UserError("The process that wrote its report ended early."))

    def _job(self, job: Job, reports: Background, config: DictConfig) -> None:
        with self.record.attempt(job.overrides, job.run.folder.path if job.run else None):
            if not (run := job.run):
                self.record.finish(job.overrides, other_action(config))
                return
            run.introduce()
            results, facts = run.fit()
            run.show(results)
            if run.experiment.general.figures:
                _load_drawing()

            def report() -> None:
                # On a full disk the failure is printed, but cannot be recorded.
                with suppress(OSError), self.record.attempt(job.overrides, run.folder.path):
                    run.report(results, facts)
                    self.record.finish(job.overrides, run.folder.path)

            reports.start(report)


@cache
def _load_drawing() -> None:
    """Once here, and not in every fork."""
    from fmri_cli.reporting.figures import warm_up

    warm_up()


def _batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Jobs with the same cohort follow one another. So do those with the same inputs, networks in batches."""
    cohorts: dict[str, dict[str, list[Job]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        cohorts[cohort_key(job.run.experiment) if job.run else ""][job.inputs].append(job)
    for alike in (alike for inputs in cohorts.values() for alike in inputs.values()):
        batch: list[Job] = []
        for job in alike:
            batch.append(job)
            network = job.run and job.run.experiment.model.is_network
            if not network or len(frozenset().union(*(job.missing for job in batch))) >= _FITS_IN_ONE_QUEUE:
                yield batch
                batch = []
        if batch:
            yield batch


def _fit_together(runs: Sequence[Run]) -> None:
    """Put these runs' fits in one queue. Whatever fails here fails again in its own job, which reports it."""
    with suppress(Exception), ExitStack() as held:
        by_folder = {run.folder.path: run for run in runs}
        for _, run in sorted(by_folder.items()):  # in one order, or two sweeps could wait for each other
            held.enter_context(run.begun())
        orders = [order for run in by_folder.values() for order in run.first_orders()]
        for _ in held.enter_context(closing(runs[0].engine.attempt(orders))):
            pass
