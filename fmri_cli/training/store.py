"""Fits on disk: tensors as safetensors, the rest as JSON. The JSON is written last, and vouches for both."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic_core import to_jsonable_python

from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_bytes
from fmri_cli.core.hashing import digest
from fmri_cli.evaluation.splits import ROLES, Split
from fmri_cli.models.base import Shapes
from fmri_cli.models.history import History
from fmri_cli.training.identity import applied_code
from fmri_cli.training.job import Fit
from fmri_cli.training.recipe import Recipe

FORMAT = 1
REPAIR = "Copy the run's folder again, or repeat the command that made it: that makes only what is missing."


def fit_path(folder: Path, split: Split) -> Path:
    return folder / f"repeat{split.repeat}-fold{split.fold}.json"


def answers_path(folder: Path) -> Path:
    """Where `replay` keeps the answers of the fits in `folder`."""
    return folder.with_name(f"{folder.name}.answers.json")


def save_fit(folder: Path, fit: Fit, identity: str, recipe: Recipe) -> None:
    path = fit_path(folder, fit.split)
    tensors = safetensors.numpy.save(fit.state)
    record = {
        "format": FORMAT,
        "identity": identity,
        "recipe": _describe(recipe),
        "seconds": fit.seconds,
        "shapes": vars(fit.shapes),
        "history": vars(fit.history),
        "split": vars(fit.split),
        "probabilities": fit.probabilities.tolist(),
    }
    sync = fit.seconds > 1  # a quicker fit that a power cut has damaged is simply made again
    write_bytes(path.with_suffix(".safetensors"), tensors, sync=sync)
    text = json.dumps(record | {"checksum": digest(record, tensors)}, allow_nan=False)  # indenting is slow
    write_bytes(path, text.encode(), sync=sync)


def load_fit(path: Path, identity: str | None = None) -> Fit | None:
    """The fit at `path`, or None if it is missing, damaged, or not the one with this identity."""
    try:
        fit, record = read_fit(path)
    except UserError:
        return None
    return fit if identity in (None, record["identity"]) else None


def read_fit(path: Path) -> tuple[Fit, dict[str, Any]]:
    """The fit at `path` and its whole record, or a message that says why they cannot be used."""
    try:
        record = json.loads(path.read_bytes())
        if (found := record["format"]) > FORMAT:
            raise UserError(f"{path} has format {found}, and this fmri-run reads {FORMAT}. Upgrade fmri-run.")
        tensors = path.with_suffix(".safetensors").read_bytes()
        if record.pop("checksum") != digest(record, tensors):
            raise ValueError
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing. {REPAIR}") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} or its .safetensors file is damaged. {REPAIR}") from None
    return _fit(record, tensors), record


def _describe(recipe: Recipe) -> dict[str, Any]:
    """Each fit has its own, since tuning may choose another in every fold."""
    model = f"{recipe.model.__module__}:{recipe.model.__qualname__}"
    values: dict[str, Any] = to_jsonable_python(vars(recipe) | {"model": model})
    return values | {"code": applied_code(recipe)}


def _fit(record: dict[str, Any], tensors: bytes) -> Fit:
    split, shapes = record["split"], record["shapes"]
    return Fit(
        Split(split["repeat"], split["fold"], *(tuple(split[role]) for role in ROLES)),
        Shapes(shapes["classes"], {name: tuple(shape) for name, shape in shapes["inputs"].items()}),
        safetensors.numpy.load(tensors),
        History(**record["history"]),
        np.array(record["probabilities"]),
        record["seconds"],
    )
