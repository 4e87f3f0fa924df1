"""The Python API. It takes the command line's keys, and writes the same folders."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from fmri_cli.commands import tidy
from fmri_cli.config import CONF, compose
from fmri_cli.core.errors import UserError
from fmri_cli.messages import explain
from fmri_cli.own_folders import searching
from fmri_cli.reporting.runs import Run, load_run
from fmri_cli.reporting.tables import typed

__all__ = ["Run", "UserError", "compare", "load_run", "run"]
_Path = str | os.PathLike[str]
Place = Run | _Path


def run(*overrides: str | Mapping[str, Any], config_dir: _Path | None = None, **keys: Any) -> Run:
    """Cross-validate one model, or find that run finished, and return it.

    `run("model=linear", "cv.folds=5")`, `run({"cv.folds": 5}, model="linear")` and
    `run(model="linear", cv={"folds": 5})` are the same. `config_dir` is the command's `-cd`.
    """
    with _explained(), searching(config_dir) if config_dir else nullcontext():
        config = compose(_overrides(*overrides, keys))
        if config.action != "evaluate":
            raise UserError(f"run() evaluates a model. Use the command line for action={config.action}.")
        if config.dry_run:
            raise UserError("run() returns a finished run. Use the command line for dry_run.")
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # as the command sets it
        from fmri_cli.actions import evaluate  # it imports torch

        return load_run(evaluate.run(config).resolve())


def compare(runs: Place | Sequence[Place], **keys: Any) -> pd.DataFrame:
    """Do what `action=compare` does, with its keys, and return the leaderboard of `comparison.csv`."""
    from fmri_cli.actions import compare as action

    places = [runs] if isinstance(runs, Run | str | os.PathLike) else runs
    paths = [Path(place.path if isinstance(place, Run) else place) for place in places]
    with _explained():
        return action.compare(compose(_overrides(keys, {"action": "compare", "runs": paths})))[0].table


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error)) from None


def _overrides(*given: str | Mapping[str, Any], prefix: str = "") -> list[str]:
    found = []
    for item in given:
        if isinstance(item, str):
            found.append(item)
            continue
        for key, value in item.items():
            if isinstance(value, Mapping):
                found += _overrides(value, prefix=f"{prefix}{key}.")
            elif key == "name" and (CONF / prefix.rstrip(".")).is_dir() and prefix:
                found.append(f"{prefix.rstrip('.')}={value}")
            else:
                found.append(f"{prefix}{key}={_value(value)}")
    return found if prefix else tidy(found)


def _value(value: Any) -> str:
    """Text is quoted, so that a comma or a space in it means nothing to Hydra."""
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{','.join(map(_value, value))}]"
    if isinstance(value, str | os.PathLike):
        return QuotedString(os.fspath(value).replace("${", r"\${"), Quote.single).with_quotes()
    return typed(value.item() if isinstance(value, np.generic) else value)
