"""A finished run's folder, read back as data frames and facts. Nothing here imports torch."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.files import unescape
from fmri_cli.core.settings import flatten
from fmri_cli.evaluation.metrics import METRICS, Tested, Uncertainty
from fmri_cli.reporting.marks import marks_of

FORMAT = 1
ERROR_LOG = "error.log"
_TEXT = ("person", "scan", "site", "label", "predicted", "model", "reason", "listed_as", "sex")


@dataclass(frozen=True)
class Run:
    """Each table is read when it is first asked for. docs/outputs.md lists their columns."""

    path: Path
    facts: Mapping[str, Any] = field(repr=False)  # run.json
    _tested: dict[str, Tested] = field(default_factory=dict, repr=False, compare=False)

    @property
    def model(self) -> str:
        return self.facts["model"]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.facts["classes"])

    @property
    def data(self) -> str:
        return " -> ".join(filter(None, (self.facts["data"], self.facts.get("test_data"))))

    @property
    def title(self) -> str:
        """The data and how they were split."""
        cv = self.config["cv"]
        names = {
            "kfold": f"{cv.get('folds')}-fold",
            "site": "leave one site out",
            "external": "external test",
        }
        scheme = "saved splits" if cv["splits"] else names.get(cv["name"], cv["name"])
        repeats = f", {cv['repeats']} repeats" * (cv["repeats"] > 1 and not cv["splits"])
        return f"{self.data}, {self.facts['people']:,} people, {scheme}{repeats}"

    @property
    def strict(self) -> bool:
        return self.facts["protocol"] == "strict"

    @property
    def marks(self) -> list[str]:
        """What every table and figure of this run must say: simulated, shuffled, or not leak-free."""
        return marks_of(self.facts)

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast
            return dict(yaml.load((self.path / "config.yaml").read_bytes(), loader))
        except (OSError, yaml.YAMLError, TypeError, ValueError):
            raise self._damaged("config.yaml") from None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config, by keys as they are typed: `train.lr`."""
        return dict(flatten(self.config))

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self.table("metrics")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self.table("predictions")

    @cached_property
    def baselines(self) -> pd.DataFrame:
        return self.table("baselines")

    @cached_property
    def units(self) -> pd.DataFrame:
        return self.table("units")

    @cached_property
    def folds(self) -> pd.DataFrame:
        return self.table("folds")

    @cached_property
    def sites(self) -> pd.DataFrame:
        return self.table("sites")

    @cached_property
    def confusion(self) -> pd.DataFrame:
        return self.table("confusion")

    @cached_property
    def unit_metrics(self) -> pd.DataFrame:
        return self.table("unit_metrics")

    @cached_property
    def cohort(self) -> pd.DataFrame:
        return self.table("cohort")

    @cached_property
    def splits(self) -> pd.DataFrame:
        return self.table("splits")

    @cached_property
    def people(self) -> pd.DataFrame:
        """One row per included person, indexed by id."""
        scans = self.cohort[self.cohort["included"]].sort_values(["person", "scan"])
        return scans.drop_duplicates("person").set_index("person")

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """How this run's intervals are made, and so its paired tests."""
        return Uncertainty.of_table(self.predictions, self.facts["people"])

    def predictions_of(self, model: str) -> pd.DataFrame:
        """The predictions of the run's model or of one of its baselines."""
        if model == self.model:
            return self.predictions
        return self.baselines[self.baselines["model"] == model].drop(columns="model").reset_index(drop=True)

    def tested(self, model: str) -> Tested:
        """The same as arrays, which are made once."""
        if model not in self._tested:
            self._tested[model] = Tested.of(self.predictions_of(model), self.classes)
        return self._tested[model]

    def check(self) -> None:
        """Refuse a folder whose scores, settings or predictions were cut short or edited beyond use."""
        for model in (self.model, *self.facts["baselines"]):
            for metric in METRICS:
                self.score(metric, model)
        if "seed" not in self.config:
            raise self._damaged("config.yaml")
        try:
            tested = self.tested(self.model)
            whole = min(tested.labels.min(), tested.chosen.min()) >= 0
            whole = (
                whole and abs(tested.measure(None, ["accuracy"]).item() - self.score("accuracy")[0]) < 1e-6
            )
        except (KeyError, ValueError):
            whole = False
        if not whole or not np.isfinite(tested.probabilities).all():
            raise self._damaged("predictions.csv")

    def score(self, metric: str = "auc", model: str | None = None) -> tuple[float, float, float]:
        """The value and its 95% interval, for the run's model or one of its baselines."""
        try:
            return self._scores[model or self.model, metric]
        except KeyError:
            raise UserError(f"{self.path} has no {metric} for {model or self.model}.") from None

    def table(self, name: str) -> pd.DataFrame:
        """Any CSV file of the folder. Ids, sites and labels are text, even if they read as `007` or `NA`."""
        try:
            content = (self.path / f"{name}.csv").read_bytes()
            table = pd.read_csv(
                io.BytesIO(content), dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values=[""]
            )
        except (OSError, ValueError):
            raise self._damaged(f"{name}.csv") from None
        return unescape(table) if b"'" in content else table

    @cached_property
    def _scores(self) -> dict[tuple[str, str], tuple[float, float, float]]:
        try:
            rows = self.metrics[["model", "metric", "value", "low", "high"]].to_numpy().tolist()
            return {(row[0], row[1]): (float(row[2]), float(row[3]), float(row[4])) for row in rows}
        except (KeyError, ValueError):
            raise self._damaged("metrics.csv") from None

    def _damaged(self, name: str) -> UserError:
        return UserError(
            f"{self.path / name} is missing or damaged. Delete it, and the run's command writes it again."
        )


def read_facts(folder: Path) -> dict[str, Any]:
    """A run's `run.json`, finished or not."""
    try:
        facts = json.loads((folder / "run.json").read_bytes())
        version, _ = facts["format"], facts["model"]
    except (FileNotFoundError, NotADirectoryError):
        inside = sorted(str(found.parent) for found in folder.glob("*/run.json"))
        hint = f" Did you mean {some(inside)}?" * bool(inside)
        raise UserError(f"{folder} is not a run's folder: it has no run.json.{hint}") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder / 'run.json'} is damaged, or is not from fmri-run.") from None
    if version != FORMAT:
        raise UserError(f"{folder} has format {version}, and this fmri-run reads format {FORMAT}.")
    return facts


def load_run(folder: str | os.PathLike[str]) -> Run:
    """The finished run in `folder`."""
    path = Path(folder).expanduser()
    facts = read_facts(path)
    if not facts.get("finished"):
        raise UserError(f"{path} is not finished. Its command carries on where it stopped.")
    return Run(path, facts)
