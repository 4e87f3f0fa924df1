"""The sections of a composed config, as plain values."""

from collections.abc import Mapping
from typing import Any

from hydra.errors import HydraException
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf

from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import S, parse
from fmri_cli.data.source import Source

SECTIONS = ("data", "model", "cv", "connectivity", "features", "train", "harmonize", "protocol")
# These say which cohort it is, not how to treat it, so a test cohort never takes them from `data`.
_WHO = ("people", "release", "sites", "scans")
_WHERE = ("path", "pattern", "participants", "phenotypes", "worksheet", "tr")  # taken together or not at all


def resolve(config: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for section in SECTIONS:
        if values.get(section) is None or isinstance(values[section], dict) == (section == "connectivity"):
            raise UserError(f"{section} must be set, and as the built-in configs set it.")
    return values


def target(values: Mapping[str, Any], section: str) -> tuple[Any, dict[str, Any]]:
    """The class that a section names, and its other keys."""
    keys = dict(values[section])
    try:
        return get_class(keys.pop("_target_")), keys
    except (KeyError, ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(f"{section}._target_ must name a class that can be imported ({cause}).") from None


def own_settings(config: DictConfig, kind: type[S]) -> S:
    """The top-level keys that `kind` has fields for, checked."""
    own = OmegaConf.masked_copy(config, list(kind.model_fields))
    values: Any = OmegaConf.to_container(own, resolve=True)
    return parse(kind, {key: value for key, value in values.items() if value != "???"})


def keys_of_test_cohort(given: Mapping[str, Any] | str | None, data: Mapping[str, Any]) -> dict[str, Any]:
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
