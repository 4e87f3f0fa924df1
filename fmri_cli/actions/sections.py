"""The sections of a composed config, as plain values."""

from collections.abc import Mapping
from typing import Any

from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import S, Settings, parse
from fmri_cli.data.source import Source
from fmri_cli.own_folders import load, use_own_folders

SECTIONS = ("data", "model", "cv", "connectivity", "features", "train", "harmonize", "protocol")
# These say which cohort it is, not how to treat it, so a test cohort never takes them from `data`.
_WHO = ("people", "sample", "release", "sites", "scans")
_WHERE = ("path", "pattern", "participants", "phenotypes", "worksheet", "tr")  # taken together or not at all


def resolve(config: DictConfig) -> dict[str, Any]:
    use_own_folders()
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for section in SECTIONS:
        if values.get(section) is None or isinstance(values[section], dict) == (section == "connectivity"):
            raise UserError(f"{section} must be set, and as the built-in configs set it.")
    return values


def target(values: Mapping[str, Any], section: str) -> tuple[Any, dict[str, Any]]:
    """The class that a section names, and its other keys."""
    keys = dict(values[section])
    if "_target_" not in keys:
        if section in keys:  # the file's top-level keys landed inside the section
            raise UserError(
                f"The {section}'s YAML file must begin with the line `# @package _global_`. "
                "If it does, save it as UTF-8 without a byte order mark."
            )
        raise UserError(f"{section}._target_ must be set to a class, as in my_file.MyClass.")
    found = load(keys.pop("_target_"), f"{section}._target_")
    if section != "model" and not (isinstance(found, type) and issubclass(found, Settings)):
        raise UserError(f"{section}._target_ must name a class like those of the built-in configs.")
    return found, keys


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
