"""Everything that decides how a model is fitted, apart from the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from fmri_cli.core.settings import Settings, Share
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.balancing import Balance
from fmri_cli.features.correction import Correction
from fmri_cli.features.inputs import Features
from fmri_cli.features.scans import Batch
from fmri_cli.models.base import Estimator, Shapes


class Training(Settings):
    epochs: Annotated[int, Field(ge=1, le=100_000)]
    patience: PositiveInt | None
    monitor: Literal["loss", "auc", "accuracy"] | None
    batch_size: PositiveInt
    draws: PositiveInt | None
    balance: Balance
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
    stop_on_test: bool = False  # under protocol=published

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(getattr(self.model, "inputs", ()))

    @property
    def is_network(self) -> bool:
        return not issubclass(self.model, Estimator)

    @property
    def balance(self) -> Balance:
        """An estimator validates itself on its training people, which copies of them would fool."""
        return "none" if self.train.balance == "up" and not self.is_network else self.train.balance

    def units(self, cohort: Cohort) -> Cohort:
        """The cohort whose rows are this model's examples: scans, or their segments."""
        return self.features.segments.cut(cohort)

    def build(self, shapes: Shapes) -> nn.Module:
        return self.model(shapes, **self.arguments)

    def covariates(self, scans: pd.DataFrame) -> Batch:
        """The per-scan values that this recipe's corrections read."""
        return self.correction.per_scan(scans) if self.correction.used_by(self.inputs) else {}

    def settings(self) -> dict[str, Any]:
        """The settings that make a difference to this model's fits."""
        unused = getattr(self.model, "unused", lambda _: ())(self.arguments)
        settings: dict[str, Any] = {
            "model": {key: value for key, value in self.arguments.items() if key not in unused},
            "features": self.features.used_by(self.inputs),
        }
        settings |= self.correction.used_by(self.inputs)
        if self.is_network:
            settings |= {"train": self.train.model_dump(), "seed": self.seed}
        elif self.balance != "none":
            settings |= {"train": {"balance": self.balance}, "seed": self.seed}
        if self.stop_on_test:
            settings["stop_on_test"] = True
        return settings
