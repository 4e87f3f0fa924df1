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
from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Seed, Settings, UserPath, parse
from fmri_cli.data.source import Source
from fmri_cli.evaluation.splits import Scheme
from fmri_cli.features.correction import Correction
from fmri_cli.features.inputs import Features
from fmri_cli.training.recipe import Recipe, Training, checked_arguments

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$")]  # it names a folder
_SECTIONS = ("data", "model", "cv", "connectivity", "features", "train", "harmonize")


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

    @classmethod
    def of(cls, config: DictConfig) -> "Experiment":
        values = _resolve(config)
        general = parse(
            General, {key: value for key, value in values.items() if key not in (*_SECTIONS, "confounds")}
        )
        source = parse(*_target(values, "data"), "data")
        scheme = parse(*_target(values, "cv"), "cv")
        model = _recipe(values)
        baselines = tuple(filter(None, (_baseline(name, model) for name in dict.fromkeys(general.baselines))))
        return cls(general, source, scheme, model, baselines, _ignored(model), OmegaConf.to_yaml(values))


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
