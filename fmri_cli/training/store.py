"""Fits on disk: tensors as safetensors, the rest as JSON. The JSON is written last, and vouches for both."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors.numpy

from fmri_cli.core.files import write_bytes, write_json
from fmri_cli.core.hashing import digest
from fmri_cli.evaluation.splits import ROLES, Split
from fmri_cli.models.base import History, Shapes
from fmri_cli.training.job import Fit

FORMAT = 1


def fit_path(folder: Path, split: Split) -> Path:
    return folder / f"repeat{split.repeat}-fold{split.fold}.json"


def save_fit(folder: Path, fit: Fit, identity: str) -> None:
    path = fit_path(folder, fit.split)
    tensors = safetensors.numpy.save(fit.state)
    record = {
        "format": FORMAT,
        "identity": identity,
        "seconds": fit.seconds,
        "shapes": asdict(fit.shapes),
        "history": asdict(fit.history),
        "split": asdict(fit.split),
        "probabilities": fit.probabilities.tolist(),
    }
    write_bytes(path.with_suffix(".safetensors"), tensors)
    write_json(path, record | {"checksum": digest(record, tensors)})


def load_fit(path: Path, identity: str | None = None) -> Fit | None:
    """The fit at `path`, or None if it is missing, damaged, or not the one with this identity."""
    try:
        record = json.loads(path.read_bytes())
        tensors = path.with_suffix(".safetensors").read_bytes()
        if record.pop("checksum") != digest(record, tensors) or identity not in (None, record["identity"]):
            return None
    except (FileNotFoundError, ValueError, KeyError):
        return None
    split, shapes = record["split"], record["shapes"]
    return Fit(
        Split(split["repeat"], split["fold"], *(tuple(split[role]) for role in ROLES)),
        Shapes(shapes["classes"], {name: tuple(shape) for name, shape in shapes["inputs"].items()}),
        safetensors.numpy.load(tensors),
        History(**record["history"]),
        np.array(record["probabilities"]),
        record["seconds"],
    )
