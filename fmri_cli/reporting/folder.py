"""A run's folder: who may write to it, and what is written."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.files import (
    PARTIAL,
    csv_bytes,
    read_checked,
    remove,
    write_bytes,
    write_checked,
)
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.reporting import report
from fmri_cli.reporting.results import COHORT_COLUMNS, Results
from fmri_cli.reporting.runs import ERROR_LOG, FORMAT, Run
from fmri_cli.training import seen
from fmri_cli.training.store import answers_path

_TABLES = ["cohort", "splits", "predictions", "baselines", "metrics", "folds", "sites", "confusion"]
_TABLES += ["units", "unit_metrics", "unit_confusion"]
_PICTURES = ("confusion", "roc", "calibration", "training")
_FIGURES = [f"{name}.{suffix}" for name in _PICTURES for suffix in ("png", "pdf")]
_FIGURES += ["report.html"]
_DATA = ("config.yaml", *(f"{name}.csv" for name in _TABLES))
FILES = (*_DATA, *_FIGURES)
_MARK = Path("fits", "identity.txt")  # so that a damaged run.json does not cost the fits


@dataclass(frozen=True)
class RunFolder:
    path: Path
    identity: str

    @contextmanager
    def claim(self, progress: Progress) -> Iterator[None]:
        """Hold the folder. The lock is the system's, so it ends with its process, however that ends."""
        self.record()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress.note(f"Waiting for another process that is working in {self.path}.")
            lock.acquire()
        try:
            hidden = [*self.path.glob(".*"), *self.path.glob("fits/**/.*")]
            remove(*(path for path in hidden if PARTIAL.fullmatch(path.name)))  # a killed process's
            yield
        except Exception as error:
            with suppress(OSError, UserError):  # the first error is the one to show
                self._record_failure(error)
            raise
        finally:
            lock.release()

    def record(self) -> dict[str, Any]:
        """This run's `run.json`; empty if it is missing or damaged. Refuses a folder that is not ours."""
        taken = [name for name in (*FILES, "fits", "run.json") if (self.path / name).exists()]
        if not (record := read_checked(self.path / "run.json")):
            if not taken or self._is_marked():
                return {}
            raise UserError(
                f"{self.path} has no valid run.json, and files that a run overwrites: {some(taken)}. "
                "Choose another out."
            )
        if record["identity"] != self.identity:
            raise UserError(
                f"{self.path} holds a different run: its data, settings or code are not this command's. "
                "Choose another out, or move that folder away."
            )
        return record

    def fits(self, model: str) -> Path:
        return self.path / "fits" / model

    def is_finished(self, config: str, figures: bool = True) -> bool:
        """Whether the run was finished with exactly this config, and still has its files."""
        if not ((record := self.record()).get("finished") and self._has(FILES if figures else _DATA)):
            return False
        answers = [answers_path(self.fits(model)) for model in (record["model"], *record["baselines"])]
        whole = all(map(read_checked, (self.path / seen.FILE, *answers)))
        return whole and (self.path / "config.yaml").read_bytes() == config.encode()

    def begin(self, results: Results, config: str, facts: Mapping[str, Any]) -> None:
        """Write what is known before the fits. `run.json` goes first: it marks the folder as ours."""
        if not (record := self.record()).get("finished"):
            self._write_record({**facts, "finished": False})
            if "error" in record:
                (self.path / ERROR_LOG).unlink(missing_ok=True)
            self._write(_plan(results, config))
        if not self._is_marked():
            write_bytes(self.path / _MARK, self.identity.encode())

    def finish(self, results: Results, config: str, facts: Mapping[str, Any], figures: bool = True) -> None:
        """Write the tables and, with `figures`, the figures and the report, unless these are there."""
        files = _plan(results, config) | {name: csv_bytes(table) for name, table in results.tables().items()}
        stamp = digest(*files.values())
        record = self.record()
        if record.get("report") == stamp and self._has(FILES if figures else _DATA):
            return
        self._write_record({**record, "finished": False, "report": None})
        drawn = results.drawing.start(self.path) if figures else None
        self._write(files)
        facts = {**facts, "settings": to_jsonable_python(results.recipes[0].settings())}
        if drawn:
            report.write_report(Run(self.path, facts), drawn)
            drawn()
        else:
            for name in _FIGURES:  # they would show earlier tables
                (self.path / name).unlink(missing_ok=True)
        self._write_record({**facts, "finished": True, "report": stamp})

    def _is_marked(self) -> bool:
        mark = self.path / _MARK
        return mark.is_file() and mark.read_bytes() == self.identity.encode()

    def _has(self, files: tuple[str, ...]) -> bool:
        tuning = ["tuning.csv"] * bool(self.record().get("tuned"))
        return all((self.path / name).exists() for name in (*files, *tuning))

    def _record_failure(self, error: Exception) -> None:
        """A run that was finished before stays so."""
        if (record := self.record()) and not record.get("finished"):
            write_bytes(
                self.path / ERROR_LOG, "".join(traceback.format_exception(error)).encode(errors="replace")
            )
            cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            self._write_record({**record, "error": cause})

    def _write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_bytes(self.path / name, content)

    def _write_record(self, facts: Mapping[str, Any]) -> None:
        write_checked(self.path / "run.json", {"format": FORMAT, "identity": self.identity, **facts})


def _plan(results: Results, config: str) -> dict[str, bytes]:
    """The files that are known before the fits."""
    return {
        "config.yaml": config.encode(),
        "cohort.csv": csv_bytes(results.cohort.listed[COHORT_COLUMNS]),
        "splits.csv": csv_bytes(results.plan.table),
    }
