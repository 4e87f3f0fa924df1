"""Everything that decides how a model is fitted, apart from the data."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_type_hints

import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, create_model
from torch import nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Settings, Share, parse
from fmri_cli.features.correction import Correction
from fmri_cli.features.inputs import INPUTS, Features
from fmri_cli.features.scans import Batch
from fmri_cli.models.base import Estimator, Shapes


class Training(Settings):
    epochs: Annotated[int, Field(ge=1, le=100_000)]
    patience: PositiveInt | None
    monitor: Literal["loss", "auc", "accuracy"] | None
    batch_size: PositiveInt
    optimizer: Literal["adam", "adamw"]
    lr: PositiveFloat
    lr_factor: Share
    lr_every: PositiveInt
    weight_decay: NonNegativeFloat
    precision: Literal["auto", "fp32", "bf16"]
    compile: Literal["auto"] | bool


@dataclass(frozen=True)
class Recipe:
    name: str
    model: type[nn.Module]
    arguments: Mapping[str, Any]
    features: Features
    correction: Correction
    train: Training
    seed: int

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(getattr(self.model, "inputs", ()))

    @property
    def is_network(self) -> bool:
        return not issubclass(self.model, Estimator)

    def build(self, shapes: Shapes) -> nn.Module:
        return self.model(shapes, **self.arguments)

    def covariates(self, scans: pd.DataFrame) -> Batch:
        """The per-scan values that this recipe's corrections read."""
        return self.correction.per_scan(scans) if self.correction.used_by(self.inputs) else {}

    def settings(self) -> dict[str, Any]:
        """The settings that make a difference to this model's fits."""
        settings: dict[str, Any] = {
            "model": dict(self.arguments),
            "features": self.features.used_by(self.inputs),
        }
        settings |= self.correction.used_by(self.inputs)
        if self.is_network:
            settings |= {"train": self.train.model_dump(), "seed": self.seed}
        return settings


def checked_arguments(model: type[nn.Module], values: Mapping[str, Any]) -> dict[str, Any]:
    """Check a model's class, and its config keys against its constructor's annotations."""
    inputs = getattr(model, "inputs", None)
    if not issubclass(model, nn.Module) or not inputs or not set(inputs) <= set(INPUTS):
        raise UserError(
            f"{model.__name__} must be an nn.Module whose class attribute `inputs` is a tuple "
            f"of names from: {', '.join(INPUTS)}."
        )
    hints = get_type_hints(model.__init__, include_extras=True)
    fields: dict[str, Any] = {
        parameter.name: (
            hints.get(parameter.name, Any),
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in list(inspect.signature(model).parameters.values())[1:]
    }
    return dict(parse(create_model("Arguments", __base__=Settings, **fields), values, "model"))
