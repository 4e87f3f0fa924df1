"""A saved fit, made to work again on any scans and any device. All that is needed is in its two files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings, parse
from fmri_cli.data.cohort import Cohort
from fmri_cli.features import volumes
from fmri_cli.features.correction import Correction
from fmri_cli.features.fitted import Transform, transforms_for
from fmri_cli.features.inputs import Features, compute_inputs
from fmri_cli.features.scans import Batch, ScanInputs
from fmri_cli.models.base import Shapes
from fmri_cli.training.arguments import checked_arguments
from fmri_cli.training.job import Fit
from fmri_cli.training.network import split_output
from fmri_cli.training.recipe import Recipe, Training
from fmri_cli.training.store import read_fit

_ESTIMATOR_BATCH = 64


class Unsuitable(UserError):
    """These scans are too short for the recipe. Others may not be."""


@dataclass(frozen=True)
class Examples:
    """Some scans as a recipe reads them: one row for each scan, or for each of their segments."""

    rows: pd.DataFrame
    inputs: ScanInputs


@dataclass(frozen=True)
class SavedFit:
    fit: Fit
    recipe: Recipe
    record: Mapping[str, Any] = field(repr=False)  # its JSON file
    _models: dict[str, nn.Module | None] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, path: Path) -> "SavedFit":
        """Whether the installed code suits it is for `replay.check_answers` to say."""
        fit, record = read_fit(path)
        return cls(fit, _recipe(record["recipe"]), record)

    @cached_property
    def reads(self) -> str:
        """The same for fits that can share their `Examples`."""
        settings = self.recipe.settings()
        return digest(
            self.recipe.inputs, repr([settings.get(k) for k in ("features", *Correction.model_fields)])
        )

    def examples(
        self, cohort: Cohort, device: torch.device, cache: Cache, given: Batch | None = None
    ) -> Examples:
        """`given` has any inputs that are not to be computed."""
        recipe, given = self.recipe, given or {}
        # Images are checked once for all scans, and a new scan's age and sex may be unknown.
        names, views = [name for name in recipe.inputs if name not in volumes.NAMES], recipe.features.views
        lenient = {"views": views and views.model_copy(update={"age_and_sex": False})}
        try:
            units = recipe.units(cohort)
            recipe.features.model_copy(update=lenient).check(names, units)
        except UserError as error:  # the rest names scans, and advises on training
            raise Unsuitable(f"the run's {str(error).partition(': ')[0]}") from None
        wanted = [name for name in recipe.inputs if name not in given]
        tensors = compute_inputs(units, wanted, recipe.features, device, cache, Progress()).tensors | given
        if recipe.correction.used_by(recipe.inputs):
            tensors |= recipe.correction.per_new_scan(units.scans)
        return Examples(units.scans, ScanInputs(tensors, device))

    def transforms(self, device: torch.device) -> Iterator[tuple[Transform, Batch]]:
        for transform in transforms_for(self.recipe.inputs, self.recipe.features, self.recipe.correction):
            yield transform, self._state(f"{transform.name}.{transform.input}.", device)

    def on(self, examples: Examples) -> "Applied":
        inputs, trained = examples.inputs, self.fit.shapes
        for transform, state in self.transforms(inputs.device):
            inputs = replace(transform, cheap=True).applied(inputs, state, now=False)
        first = inputs.batch(self.recipe.inputs, torch.zeros(1, dtype=torch.long, device=inputs.device))
        found = dict(Shapes.of(trained.classes, first).inputs)
        if "series" in found:  # padded as in training, so that a result does not depend on the other scans
            found["series"] = max(found["series"], trained.inputs["series"])
        size = self.recipe.train.batch_size if self.recipe.is_network else _ESTIMATOR_BATCH
        for shapes in (replace(trained, inputs=found), trained):
            enough = all(found[name] >= shape for name, shape in shapes.inputs.items())
            if enough and (model := self._model(shapes, inputs.device)) is not None:
                return Applied(model, inputs, shapes, size, cropped=shapes.inputs != found)
        raise Unsuitable("the model needs more windows than these scans give")

    def _model(self, shapes: Shapes, device: torch.device) -> nn.Module | None:
        """None if the weights are not those of a model for inputs of these shapes."""
        if (key := f"{shapes} on {device}") not in self._models:
            try:
                model = self.recipe.build(shapes)
                model.load_state_dict(self._state("model.", torch.device("cpu")))
            except (RuntimeError, UserError) as error:
                if shapes == self.fit.shapes:
                    raise UserError(
                        f"The saved weights of {self.recipe.name} cannot be loaded: {error}"
                    ) from None
                self._models[key] = None
            else:
                self._models[key] = model.to(device).eval().requires_grad_(False)
        return self._models[key]

    def _state(self, prefix: str, device: torch.device) -> Batch:
        return {
            name.removeprefix(prefix): torch.tensor(array, device=device)
            for name, array in self.fit.state.items()
            if name.startswith(prefix)
        }


@dataclass(frozen=True)
class Applied:
    """A fit's model, and some examples as its transforms leave them."""

    model: nn.Module
    inputs: ScanInputs
    shapes: Shapes
    batch_size: int
    cropped: bool  # the model has a weight for each frame or window, and the scans have more of them

    def batches(self, rows: np.ndarray | None = None) -> Iterator[Batch]:
        rows = np.arange(next(iter(self.inputs.tensors.values())).shape[0]) if rows is None else rows
        for at in torch.tensor(rows, device=self.inputs.device).split(self.batch_size):
            batch = {name: _resized(self.inputs.take(name, at), s) for name, s in self.shapes.inputs.items()}
            if self.cropped and {"series", "frames"} <= set(batch):
                batch["frames"] = batch["frames"].clamp_max(batch["series"].shape[1])
            yield batch

    def logits(self, batch: Batch) -> Tensor:
        return split_output(self.model(**batch))[0]

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return (
                torch.cat(list(map(self.logits, self.batches(rows)))).double().softmax(-1).numpy(force=True)
            )


def _resized(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Padded with zeros or cropped at the end of the axis of frames or windows."""
    if values.shape[1:] == shape:
        return values
    return nn.functional.pad(values, (*(0, 0) * (len(shape) - 1), 0, shape[0] - values.shape[1]))


def _recipe(saved: dict[str, Any]) -> Recipe:
    try:
        model = resolve_name(saved["model"])
        arguments = checked_arguments(model, saved["arguments"])
        sections: dict[str, type[Settings]] = {
            "features": Features,
            "correction": Correction,
            "train": Training,
        }
        parsed = {name: parse(kind, saved[name], name) for name, kind in sections.items()}
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"The run's model cannot be imported ({error}). If it is your own, add its -cd."
        ) from None
    except UserError as error:
        raise UserError(f"{saved['name']} was saved by other code than is installed now. {error}") from None
    values: dict[str, Any] = saved | parsed | {"model": model, "arguments": arguments}
    return Recipe(**{name: value for name, value in values.items() if name != "code"})
