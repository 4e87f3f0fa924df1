"""A run's folder: who may write to it, and what is written."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.files import PARTIAL_SUFFIX, write_bytes, write_csv, write_json
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.reporting.results import COHORT_COLUMNS, Results

FORMAT = 1
_TABLES = ["cohort", "splits", "predictions", "baselines", "metrics", "folds", "sites", "confusion"]
_TABLES += ["units", "unit_metrics", "unit_confusion"]
_FIGURES = [f"{name}.{suffix}" for name in ("confusion", "roc", "training") for suffix in ("png", "pdf")]
FILES = ("config.yaml", *(f"{name}.csv" for name in _TABLES), *_FIGURES)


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
            for pattern in (".*", "fits/*/.*"):  # left by a process that was killed
                for partial in self.path.glob(pattern + PARTIAL_SUFFIX):
                    partial.unlink()
            yield
        finally:
            lock.release()

    def record(self) -> dict[str, Any]:
        """This run's `run.json`; empty if there is none yet. Refuses a folder that holds anything else's."""
        taken = [name for name in (*FILES, "fits", "run.json") if (self.path / name).exists()]
        try:
            record = json.loads((self.path / "run.json").read_bytes())
            if record["identity"] == self.identity:
                return record
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            if not taken:
                return {}
            raise UserError(
                f"{self.path} has no valid run.json, and files that a run overwrites: {some(taken)}. "
                "Choose another out."
            ) from None
        raise UserError(
            f"{self.path} holds a different run: its data, settings or code are not this command's. "
            "Choose another out, or move that folder away."
        )

    def fits(self, model: str) -> Path:
        return self.path / "fits" / model

    def begin(self, results: Results, config: str, facts: Mapping[str, Any]) -> None:
        """Write what is known before the fits. `run.json` goes first: it marks the folder as ours."""
        if not (record := self.record()):
            self._write_record({**facts, "finished": False})
        if not record.get("finished"):
            self._write_plan(results, config)

    def finish(self, results: Results, config: str, facts: Mapping[str, Any]) -> None:
        """Write the tables and figures, unless exactly these are there already."""
        tables = results.tables()
        cohort = results.cohort.listed[COHORT_COLUMNS]
        stamp = digest(config, [table.to_csv() for table in (cohort, *tables.values())])
        record = self.record()
        if record.get("report") == stamp and all((self.path / name).exists() for name in FILES):
            return
        from fmri_cli.reporting.figures import write_figures  # matplotlib takes a while to import

        self._write_record({**record, "finished": False, "report": None})
        self._write_plan(results, config)
        for name, table in tables.items():
            write_csv(self.path / name, table)
        write_figures(results, self.path)
        self._write_record({**facts, "finished": True, "report": stamp})

    def _write_plan(self, results: Results, config: str) -> None:
        write_bytes(self.path / "config.yaml", config.encode())
        write_csv(self.path / "cohort.csv", results.cohort.listed[COHORT_COLUMNS])
        write_csv(self.path / "splits.csv", results.plan.table)

    def _write_record(self, facts: Mapping[str, Any]) -> None:
        write_json(self.path / "run.json", {"format": FORMAT, "identity": self.identity, **facts})
