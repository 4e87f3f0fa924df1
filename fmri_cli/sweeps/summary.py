"""How a sweep ends: its list of jobs, one ranked table and plot, and the command for nested tuning."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fmri_cli.actions.compare import compare_folders
from fmri_cli.commands import tuning_command
from fmri_cli.core.files import write_bytes, write_csv
from fmri_cli.core.progress import Progress
from fmri_cli.sweeps.plan import Job
from fmri_cli.sweeps.record import Outcome, Record, notice_of


def summarise(
    jobs: Sequence[Job],
    record: Record,
    progress: Progress,
    arguments: Sequence[str],
    configured: Sequence[str],
) -> int:
    """Returns the exit status. `arguments` and `configured` are as `tuning_command` takes them."""
    outcomes = [record.read(job.overrides) for job in jobs]
    rows = [
        {"job": job.number, "overrides": shlex.join(job.overrides), **vars(outcome)}
        for job, outcome in zip(jobs, outcomes, strict=True)
    ]
    write_csv(record.folder / "jobs.csv", pd.DataFrame(rows))
    commands = [shlex.join(["fmri-run", *arguments])]
    evaluated = [(job, outcome) for job, outcome in zip(jobs, outcomes, strict=True) if job.run or job.error]
    if finished := {outcome.folder for _, outcome in evaluated if outcome.status == "finished"}:
        places = [_place(job, outcome) for job, outcome in evaluated]
        compare_folders([place for place in places if place.exists()], record.folder)
    if len(finished) > 1 and (nested := tuning_command(arguments, configured)):
        progress.note(
            f"\nTo choose these settings inside each training fold, and get an unbiased score:\n  {nested}"
        )
        commands += ["# The same settings, chosen inside each training fold:", nested]
    write_bytes(record.folder / "commands.txt", "".join(f"{line}\n" for line in commands).encode())
    if failed := sum(outcome.status != "finished" for outcome in outcomes):
        print(
            f"Error: {failed} of {len(jobs)} jobs failed; {record.folder / 'jobs.csv'} says why. "
            "The same command tries only those again.",
            file=sys.stderr,
        )
    return int(bool(failed))


def _place(job: Job, outcome: Outcome) -> Path:
    notice = notice_of(job.overrides, job.parent)
    return Path(outcome.folder) if outcome.folder and not notice.exists() else notice
