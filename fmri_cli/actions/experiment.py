"""From a composed config to checked, typed settings. Every mistake in a config is found here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from hydra.errors import HydraException
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf
from platformdirs import user_cache_path
from pydantic import Field, NonNegativeFloat, field_validator

from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Seed, Settings, UserPath, parse
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.external import join
from fmri_cli.data.loading import load_cohort
from fmri_cli.data.releases import Release
from fmri_cli.data.source import Source
from fmri_cli.evaluation.splits import External, Scheme
from fmri_cli.features.correction import Correction
from fmri_cli.features.inputs import Features
from fmri_cli.training.recipe import Recipe, Training, checked_arguments

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$")]  # it names a folder
_SECTIONS = ("data", "model", "cv", "connectivity", "features", "train", "harmonize")
# These say which cohort it is, not how to treat it, so a test cohort never takes them from `data`.
_WHO = ("people", "release", "sites", "scans")
_WHERE = ("path", "pattern", "participants", "phenotypes", "worksheet", "tr")  # taken together or not at all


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
        values = _resolve(config)
        general = parse(General, {key: values[key] for key in values if key not in (*_SECTIONS, "confounds")})
        source = _source(values, "data", general)
        kind, keys = _target(values, "cv")
        test_source = None
        if issubclass(kind, External):
            test = values["cv"]["test_data"] = _test_data(keys.pop("test_data", None), values["data"])
            test_source = _source({"cv.test_data": test}, "cv.test_data", general)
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


def _resolve(config: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for section in _SECTIONS:
        if values.get(section) is None or isinstance(values[section], dict) == (section == "connectivity"):
            raise UserError(f"{section} must be set, and as the built-in configs set it.")
    return values


def _target(values: Mapping[str, Any], section: str) -> tuple[Any, dict[str, Any]]:
    """The class that a section names, and its other keys."""
    keys = dict(values[section])
    try:
        return get_class(keys.pop("_target_")), keys
    except (KeyError, ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(f"{section}._target_ must name a class that can be imported ({cause}).") from None


def _source(values: Mapping[str, Any], section: str, general: General) -> Source:
    source: Source = parse(*_target(values, section), section)
    if isinstance(source, Release):  # these are slow to list
        return source.with_cache(Cache(general.cache_folder, general.cache_gb * 1e9, Progress()))
    return source


def _test_data(given: Mapping[str, Any] | str | None, data: Mapping[str, Any]) -> dict[str, Any]:
    """The test cohort's keys: its source's defaults, then what it takes from `data`, then what was typed."""
    typed = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = typed.pop("name", None)
    name = data["name"] if name in (None, "same") else name
    defaults = _source_defaults(name)
    if name == data["name"]:
        taken = dict(data)
    else:  # only what the user changed, and what every source has
        usual = _source_defaults(data["name"])
        taken = {key: data[key] for key in Source.model_fields if data.get(key) != usual.get(key)}
    elsewhere = "path" in typed or typed.get("release", defaults.get("release")) != data.get("release")
    taken = {key: value for key, value in taken.items() if key not in _WHO + _WHERE * elsewhere}
    inherited = defaults | taken
    merged: Any = OmegaConf.to_container(OmegaConf.merge(inherited, typed))
    return merged


def _source_defaults(name: str) -> dict[str, Any]:
    try:
        defaults: Any = OmegaConf.to_container(compose([f"data={name}"]).data, resolve=True)
    except HydraException:
        raise UserError(f"cv=external: there is no data={name} to take default keys from.") from None
    return defaults


def _recipe(values: Mapping[str, Any]) -> Recipe:
    model, keys = _target(values, "model")
    name = parse(_Named, {"name": keys.pop("name", None)}, "model").name
    features = parse(Features, {**values["features"], "connectivity": values["connectivity"]}, "features")
    train = parse(Training, values["train"], "train")
    correction = parse(Correction, {key: values[key] for key in Correction.model_fields})
    return Recipe(name, model, checked_arguments(model, keys), features, correction, train, values["seed"])


def _baseline(name: str, model: Recipe) -> Recipe | None:
    """A baseline is composed afresh, and shares only the model's corrections. None if it is the model."""
    try:
        baseline = _recipe(_resolve(compose([f"model={name}"])))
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
        defaults = everything(_recipe(_resolve(compose([f"model={model.name}"]))))
    except (HydraException, UserError):  # a model that is not named like its file
        defaults = everything(_recipe(_resolve(compose(["model=majority"]))))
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
