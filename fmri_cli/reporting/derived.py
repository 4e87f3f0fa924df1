"""The folder of what was made from a finished run: predictions for new scans, or an explanation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fmri_cli.core.files import write_csv, write_json
from fmri_cli.data.regions import XYZ
from fmri_cli.reporting.marks import published
from fmri_cli.reporting.ownership import check_ours
from fmri_cli.reporting.runs import Run

_RECORDS = ("predict.json", "explain.json")


@dataclass(frozen=True)
class DerivedFolder:
    path: Path
    action: str
    identity: str
    run: Run

    @classmethod
    def claim(
        cls, out: Path | None, sweep: bool, action: str, identity: str, run: Run, files: Sequence[str]
    ) -> "DerivedFolder":
        """Refuses a folder with anything else's record, or with `files` (patterns) that are not ours."""
        path = out if out and not sweep else (out or Path("outputs", action)) / f"{run.model}-{identity[:10]}"
        check_ours(path, f"{action}.json", identity, (*_RECORDS, *files))
        return cls(path, action, identity, run)

    def write(self, tables: Mapping[str, pd.DataFrame], facts: Mapping[str, Any]) -> None:
        """The record goes first, as it marks the folder as ours."""
        made_by = {key: self.run.facts[key] for key in ("model", "data", "protocol", "classes", "identity")}
        record = {"identity": self.identity, "run": made_by, "marks": self.run.marks, **facts}
        write_json(self.path / f"{self.action}.json", record)
        for name, table in tables.items():
            write_csv(self.path / name, marked(table, self.run))


def marked(table: pd.DataFrame, run: Run) -> pd.DataFrame:
    return table if run.strict else table.assign(protocol=published(run.facts["leaked_people"]))


def has_places(regions: pd.DataFrame) -> bool:
    """Whether these regions can be drawn on a brain."""
    return set(XYZ) <= set(regions) and bool(regions[XYZ].notna().all(axis=None))


def caption(run: Run) -> str:
    """What a figure calls the run."""
    text = f"{run.model} on {run.data}" + " (simulated data)" * run.facts["simulated"]
    text += " with shuffled labels" * run.facts["shuffled_labels"]
    return text if run.strict else f"{text}. {published(run.facts['leaked_people'])}"
