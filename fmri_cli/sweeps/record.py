"""A sweep's own folder: how each job ended. Workers and the supervisor share nothing else."""

import json
import os
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from fmri_cli.core.files import write_bytes, write_json
from fmri_cli.core.hashing import digest
from fmri_cli.messages import explain
from fmri_cli.reporting.runs import ERROR_LOG

Overrides = tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    status: Literal["waiting", "started", "finished", "failed"]
    folder: str | None = None
    error: str | None = None


def job_name(overrides: Sequence[str]) -> str:
    """The same in every sweep that has this job."""
    return digest(sorted(overrides))[:10]


def notice_of(overrides: Overrides, parent: Path) -> Path:
    """Where a failure is noted if no run's folder records it."""
    return parent / f"{job_name(overrides)}.failed.json"


@dataclass(frozen=True)
class Record:
    folder: Path

    def log(self, overrides: Overrides) -> Path:
        return self.folder / "jobs" / f"{job_name(overrides)}.log"

    def read(self, overrides: Overrides) -> Outcome:
        try:
            return Outcome(**json.loads(self.log(overrides).with_suffix(".json").read_bytes()))
        except FileNotFoundError:
            return Outcome("waiting")

    def write(self, overrides: Overrides, outcome: Outcome) -> None:
        write_json(self.log(overrides).with_suffix(".json"), asdict(outcome))

    def start(self, overrides: Overrides, folder: Path | None) -> None:
        self.write(overrides, Outcome("started", str(folder) if folder else None))

    def finish(self, overrides: Overrides, folder: Path | None) -> None:
        self.write(overrides, Outcome("finished", str(folder) if folder else None))

    def fail(self, overrides: Overrides, error: BaseException) -> None:
        log = "\n".join(
            [explain(error), shlex.join(overrides), "", "".join(traceback.format_exception(error))]
        )
        write_bytes(self.log(overrides), log.encode(errors="backslashreplace"))
        self.write(overrides, Outcome("failed", self.read(overrides).folder, explain(error)))

    def publish(self, overrides: Overrides, parent: Path) -> None:
        """Note a failure among the runs, where `action=compare` looks, until a later try succeeds."""
        outcome, notice = self.read(overrides), notice_of(overrides, parent)
        with suppress(OSError):  # that `parent` cannot be written may be why the job failed
            notice.unlink(missing_ok=True)
            if outcome.status == "failed" and not (
                outcome.folder and Path(outcome.folder, ERROR_LOG).exists()
            ):
                log = os.path.relpath(self.log(overrides), parent)
                write_json(notice, {"overrides": overrides, "error": outcome.error, "log": log})

    @contextmanager
    def attempt(self, overrides: Overrides, folder: Path | None = None) -> Iterator[None]:
        """Any exception fails this job alone."""
        self.start(overrides, folder)
        try:
            yield
        except Exception as error:
            print(f"This job failed: {explain(error)}", file=sys.stderr, flush=True)
            self.fail(overrides, error)
