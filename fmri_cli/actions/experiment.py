"""From a composed config to checked, typed settings. Every mistake in a config is found here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from omegaconf import DictConfig, OmegaConf
from platformdirs import user_cache_path
from pydantic import NonNegativeFloat, field_validator

from fmri_cli.actions.candidates import tuning_of
from fmri_cli.actions.recipes import Name, Stock, baseline_of, ignored_keys, recipe_of, stock_recipe
from fmri_cli.actions.sections import SECTIONS, keys_of_test_cohort, resolve, target
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import ONE_OR_LIST, Seed, Settings, UserPath, parse
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.external import join
from fmri_cli.data.loading import load_cohort
from fmri_cli.data.source import Source
from fmri_cli.evaluation.balancing import Balance
from fmri_cli.evaluation.protocol import Plan, Protocol
from fmri_cli.evaluation.splits import External, Scheme
from fmri_cli.evaluation.tuning import Tuning
from fmri_cli.training.recipe import Recipe


class General(Settings):
    action: str
    baselines: Annotated[tuple[Name, ...], ONE_OR_LIST]
    seed: Seed
    device: str
    out: UserPath | None
    cache: UserPath | None
    cache_gb: NonNegativeFloat
    memory_gb: NonNegativeFloat
    figures: bool = True  # other actions' configs lack it

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, name: str) -> str:
        if name not in ("auto", "cpu", "cuda") and not (name.startswith("cuda:") and name[5:].isdecimal()):
            raise ValueError("choose auto, cpu, cuda or cuda:<number>")
        return name

    @property
    def cache_folder(self) -> Path:
        return self.cache or user_cache_path("fmri-run")

    @contextmanager
    def open_cache(self, progress: Progress) -> Iterator[Cache]:
        cache = Cache(self.cache_folder, self.cache_gb * 1e9, progress)
        try:
            yield cache
        finally:
            cache.trim()


@dataclass(frozen=True)
class Experiment:
    general: General
    source: Source
    scheme: Scheme
    protocol: Protocol  # with only the shortcuts that make a difference to this model
    balance: Balance  # before the split, or within each fold
    model: Recipe
    baselines: tuple[Recipe, ...]
    ignored: tuple[str, ...]  # keys that were set, and make no difference to this model
    yaml: str
    test_source: Source | None = None  # under `cv=external`
    tuning: Tuning | None = None  # with it, `model` is only the first candidate

    @classmethod
    def of(cls, config: DictConfig, stock: Stock = stock_recipe) -> "Experiment":
        """`stock` gives a model's default recipe. That is slow, so a session passes one that remembers."""
        values = resolve(config)
        values.pop("dry_run", None)  # it is no part of the run
        known = values.keys() - {*SECTIONS, "confounds", "as_published", "tune"}
        if values.get("action") != "evaluate":  # the other actions have keys of their own
            known &= General.model_fields.keys()
        general = parse(General, {key: values[key] for key in values if key in known})
        values.pop("figures", None)  # they can be added to the same run later
        source = parse(*target(values, "data"), "data")
        kind, keys = target(values, "cv")
        test_source = None
        if issubclass(kind, External):
            test = values["cv"]["test_data"] = keys_of_test_cohort(
                keys.pop("test_data", None), values["data"]
            )
            test_source = parse(*target({"cv.test_data": test}, "cv.test_data"), "cv.test_data")
            if test_source.model_dump() == source.model_dump():
                raise UserError(
                    "cv=external needs a test cohort other than the training one. Name a source, its keys or "
                    "both, as in cv.test_data=abide2 or cv.test_data=table cv.test_data.path=other.csv."
                )
        scheme = parse(kind, keys, "cv")
        tuning = tuning_of(values)
        asked = tuning.candidates[0].recipe if tuning else recipe_of(values)
        protocol, model = _under(parse(Protocol, values["protocol"], "protocol"), asked)
        if tuning and protocol.name != "strict":
            raise UserError(
                "tune needs protocol=strict: under another, no choice is free of the test people."
            )
        baselines = (
            baseline_of(name, model, stock, tuned=bool(tuning)) for name in dict.fromkeys(general.baselines)
        )
        return cls(
            general,
            source,
            scheme,
            protocol,
            asked.train.balance,
            model,
            tuple(filter(None, baselines)),
            tuple(key for key in ignored_keys(model, stock) if not (tuning and key in tuning.keys)),
            OmegaConf.to_yaml(values),
            test_source,
            tuning,
        )

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.source, self.test_source) if self.test_source else (self.source,)

    @property
    def shuffled(self) -> bool:
        return any(source.shuffle_labels for source in self.sources)

    def title(self, cohort: Cohort) -> str:
        """What tables and figures call the data."""
        title = " -> ".join(source.name for source in self.sources)
        return title + " (simulated data)" * cohort.simulated + " with shuffled labels" * self.shuffled

    def plan(self, cohort: Cohort) -> Plan:
        return self.protocol.plan(cohort, self.scheme, self.model.features.segments, self.balance)

    def cohort(self, cache: Cache, progress: Progress) -> Cohort:
        """Everybody in the experiment, downloaded and read. Under `cv=external`, both cohorts as one."""
        cohort = load_cohort(self.source, cache, progress)
        if not (self.test_source and isinstance(self.scheme, External)):
            return cohort
        try:
            test = load_cohort(self.test_source, cache, progress)
        except UserError as error:
            raise UserError(f"In the test cohort (type cv.test_data.<key> for data.<key>): {error}") from None
        return join(cohort, test, self.scheme.shared_ids, self.scheme.group, self.shuffled)


def _under(protocol: Protocol, model: Recipe) -> tuple[Protocol, Recipe]:
    """The shortcuts that apply to this model, and the model as they leave it."""
    first = protocol.balance_first and model.train.balance != "none"
    stops = protocol.stop_on_test and model.is_network and model.train.monitor is not None
    train = model.train.model_copy(update={"balance": "none"}) if first else model.train
    taken = protocol.model_copy(update={"balance_first": first, "stop_on_test": stops})
    return taken, replace(model, train=train, stop_on_test=stops)
