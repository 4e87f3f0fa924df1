"""From a composed config to checked, typed settings. Every mistake in a config is found here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from platformdirs import user_cache_path
from pydantic import Field, NonNegativeFloat, field_validator

from fmri_cli.actions.sections import SECTIONS, keys_of_test_cohort, resolve, target
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Seed, Settings, UserPath, parse
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.external import join
from fmri_cli.data.loading import load_cohort
from fmri_cli.data.source import Source
from fmri_cli.evaluation.splits import External, Scheme
from fmri_cli.features.correction import Correction
from fmri_cli.features.inputs import Features
from fmri_cli.training.recipe import Recipe, Training, checked_arguments

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$")]  # it names a folder


class General(Settings):
    action: str
    protocol: Literal["strict"]
    baselines: tuple[Name, ...]
    seed: Seed
    device: str
    out: UserPath | None
    cache: UserPath | None
    cache_gb: NonNegativeFloat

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


class _Named(Settings):
    name: Name


@dataclass(frozen=True)
class Experiment:
    general: General
    source: Source
    scheme: Scheme
    model: Recipe
    baselines: tuple[Recipe, ...]
    ignored: tuple[str, ...]  # keys that were set, and make no difference to this model
    yaml: str
    test_source: Source | None = None  # under `cv=external`

    @classmethod
    def of(cls, config: DictConfig) -> "Experiment":
        values = resolve(config)
        general = parse(General, {key: values[key] for key in values if key not in (*SECTIONS, "confounds")})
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
        model = _recipe(values)
        baselines = tuple(filter(None, (_baseline(name, model) for name in dict.fromkeys(general.baselines))))
        yaml = OmegaConf.to_yaml(values)
        return cls(general, source, scheme, model, baselines, _ignored(model), yaml, test_source)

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


def _recipe(values: Mapping[str, Any]) -> Recipe:
    model, keys = target(values, "model")
    name = parse(_Named, {"name": keys.pop("name", None)}, "model").name
    features = parse(Features, {**values["features"], "connectivity": values["connectivity"]}, "features")
    train = parse(Training, values["train"], "train")
    correction = parse(Correction, {key: values[key] for key in Correction.model_fields})
    return Recipe(name, model, checked_arguments(model, keys), features, correction, train, values["seed"])


def _baseline(name: str, model: Recipe) -> Recipe | None:
    """A baseline is composed afresh, and shares only the model's corrections. None if it is the model."""
    try:
        baseline = _recipe(resolve(compose([f"model={name}"])))
    except HydraException:
        raise UserError(f"baselines names {name}, which is not a model.") from None
    baseline = replace(baseline, correction=model.correction)
    if baseline.name != model.name:
        return baseline
    same = (baseline.model, baseline.settings()) == (model.model, model.settings())
    return None if same else replace(baseline, name=f"{baseline.name}_baseline")


def _ignored(model: Recipe) -> tuple[str, ...]:
    """The keys that differ from the shared defaults, yet are not among the model's settings."""

    def everything(recipe: Recipe) -> dict[str, Any]:
        sections = {"features": recipe.features.model_dump(), "train": recipe.train.model_dump()}
        return dict(_flatten(sections | recipe.correction.model_dump() | {"seed": recipe.seed}))

    try:
        defaults = everything(_recipe(resolve(compose([f"model={model.name}"]))))
    except (HydraException, UserError):  # a model that is not named like its file
        defaults = everything(_recipe(resolve(compose(["model=majority"]))))
    used = dict(_flatten(model.settings()))
    changed = [
        key for key, value in everything(model).items() if value != defaults.get(key) and key not in used
    ]
    return tuple(key.replace("features.connectivity", "connectivity") for key in changed)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
