"""What lies under some folders: finished runs, other tools' predictions, and runs that did not finish."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fmri_cli.core.errors import UserError
from fmri_cli.reporting.comparing.outside import Outside, read_outside
from fmri_cli.reporting.runs import ERROR_LOG, Run, read_facts

_NOT_RUNS = {"predict.json", "explain.json", "inspection.json"}  # the folders of other actions


@dataclass(frozen=True)
class Problem:
    path: Path
    state: str  # failed, unfinished or unreadable
    cause: str
    log: Path | None = None


@dataclass(frozen=True)
class Found:
    paths: Sequence[Path]
    runs: list[Run] = field(default_factory=list)
    outside: list[Outside] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def search(paths: Sequence[Path]) -> Found:
    """A bad file stops the search only if it was named itself."""
    found, seen = Found(paths), set[Path]()

    def is_new(path: Path) -> bool:
        count = len(seen)
        seen.add(path.resolve())
        return len(seen) > count

    for path in paths:
        if not path.exists():
            raise UserError(f"runs: {path} does not exist.")
        if path.name in ("predictions.csv", "run.json") and path.with_name("run.json").exists():
            path = path.parent
        if path.is_file() and is_new(path):
            if path.name.endswith("failed.json"):
                found.problems.append(_failed_job(path))
            else:
                found.outside.extend(read_outside(path))
        for name, folders, files in os.walk(path, followlinks=True):
            folder = Path(name)
            if not is_new(folder) or _NOT_RUNS.intersection(files):
                folders.clear()
                continue
            skipped = ["fits"] if "run.json" in files else []
            folders[:] = sorted(name for name in folders if name[0] != "." and name not in skipped)
            failed = [folder / name for name in sorted(files) if name.endswith("failed.json")]
            found.problems.extend(map(_failed_job, filter(is_new, failed)))
            try:
                if "run.json" in files:
                    _add_run(found, folder)
                elif "predictions.csv" in files and is_new(folder / "predictions.csv"):
                    found.outside.extend(read_outside(folder / "predictions.csv"))
            except UserError as error:
                found.problems.append(Problem(folder, "unreadable", str(error)))
    return found


def _add_run(found: Found, folder: Path) -> None:
    facts = read_facts(folder)
    if facts.get("finished"):
        run = Run(folder, facts)
        run.check()
        found.runs.append(run)
    elif "error" in facts:
        found.problems.append(Problem(folder, "failed", facts["error"], _existing(folder / ERROR_LOG)))
    else:
        fits = len(list((folder / "fits" / facts["model"]).glob("repeat*.json")))
        cause = f"Still running, or stopped, after {fits} fits. The same command carries on."
        found.problems.append(Problem(folder, "unfinished", cause, min(folder.glob("*.log"), default=None)))


def _failed_job(path: Path) -> Problem:
    """The record of a sweep's job that had no run folder yet, or was killed."""
    try:
        record = json.loads(path.read_bytes())
        log = _existing(path.parent / record["log"]) if record.get("log") else None
        return Problem(path, "failed", f"{record['error']} ({' '.join(record['overrides'])})", log)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return Problem(path, "unreadable", f"{path} is damaged, or is not from fmri-run.")


def _existing(path: Path) -> Path | None:
    return Path(os.path.normpath(path)) if path.exists() else None
