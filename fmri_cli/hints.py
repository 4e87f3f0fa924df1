"""What a user probably meant by a key or an option that does not exist. Imports nothing slow."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any

import yaml

from fmri_cli.config import CONF

GROUPS = ("action", "data", "model", "connectivity", "harmonize", "cv", "protocol", "experiment")
_OTHER_WORDS = {"learning_rate": "lr", "k": "folds", "output": "out", "outdir": "out", "output_dir": "out"}
_OTHER_WORDS |= {"dataset": "data", "gpu": "device", "n_splits": "folds", "random_state": "seed"}
_MOST_OPTIONS = 6


def options_of(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@cache
def built_in_keys() -> dict[str, dict[str, Any]]:
    """Each key's default, by the choice that sets it (`data=abide1`). The choice "" is every command."""
    files = {"": CONF / "config.yaml"}
    for group in GROUPS[:-1]:  # an experiment only pins others' keys
        files |= {f"{group}={name}": CONF / group / f"{name}.yaml" for name in options_of(group)}
    keys: dict[str, dict[str, Any]] = {}
    for choice, path in files.items():
        text = path.read_text("utf-8")
        prefix = "" if not choice or text.startswith("# @package _global_") else f"{path.parent.name}."
        for key, value in _leaves(yaml.safe_load(text), prefix):
            keys.setdefault(key, {})[choice] = value
    return keys


def _leaves(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if name in ("defaults", "hydra", "name", "method", "_target_"):  # these choose, and set nothing
            continue
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def unknown_key(key: str) -> str:
    keys = built_in_keys()
    choices = ["cv=external"] if key.startswith("cv.test_data") else list(keys.get(key, ()))
    if choices and all(choices) and len(choices) <= _MOST_OPTIONS:
        twin = next((other for other in (f"{key}s", key[:-1]) if other in keys), None)
        text = f"There is no setting {key} here. It comes with {_either(choices)}."
        return f"{text} Did you mean {twin}?" if twin else text
    if not choices and (meant := _similar(key, [*keys, *GROUPS])):
        return f"There is no setting {key}. Did you mean {_either(meant)}?"
    return f"There is no setting {key} here. Add `--cfg job` to a command to list its settings."


def _similar(key: str, keys: list[str]) -> list[str]:
    """The keys with the same last word, or else the one that is spelled most like it."""
    section, _, word = key.lower().replace("-", "_").rpartition(".")
    for name in dict.fromkeys([_OTHER_WORDS.get(word, word), word]):
        same = sorted({known for known in keys if known.rpartition(".")[2] == name})
        if same:
            return [known for known in same if known.rpartition(".")[0] == section] or same
    near = get_close_matches(key.lower(), keys, 1, 0.8)
    words = get_close_matches(word, [known.rpartition(".")[2] for known in keys], 1, 0.8)
    return near or (_similar(words[0], keys) if words else [])


def unknown_option(group: str, value: str, options: list[str]) -> str:
    text = f"There is no {group}={value}. Choose from {', '.join(options)}."
    if group == "cv" and value.isdecimal():
        return f"{text} For {value} folds, write cv.folds={value}."
    return text + " For a model of your own, add -cd and its folder." * (group == "model")


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if words[1:] else words[0]
