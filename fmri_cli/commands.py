"""Reading and rewriting command lines. Imports nothing slow."""

import math
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override

from fmri_cli.core.errors import UserError
from fmri_cli.hints import GROUPS, options_of, unknown_option

_FLAGS_WITH_VALUE = {"-c", "--cfg", "-p", "--package", "-cp", "--config-path", "-cn", "--config-name"}
_FLAGS_WITH_VALUE |= {"-cd", "--config-dir", "-i", "--info", "-sc", "--shell-completion"}
_FLAGS = {"--help", "--hydra-help", "--version", "--resolve", "--run", "--multirun", *_FLAGS_WITH_VALUE}
_SPELLINGS = {"--dry-run": "dry_run=true", "--dry_run": "dry_run=true", "help": "--help"}
_POINTS_OF_AN_INTERVAL = 4


def tidy(arguments: Sequence[str]) -> list[str]:
    """Accept what Hydra does not: flags between overrides, paths with accents, `tune` without brackets.

    The habits of other programs, which Hydra answers with a page of usage or a traceback, are explained.
    """
    arguments = [_SPELLINGS.get(argument, argument) for argument in arguments]
    for word, following in pairwise([*arguments, ""]):
        name, _, value = word.partition("=")
        if name.startswith("--") and not any(flag.startswith(name) for flag in _FLAGS):
            value = value or (following if following and not re.search("^-|=", following) else "<value>")
            setting = f"{name[2:].replace('-', '_')}={value}"
            raise UserError(f"There is no flag {name}. A setting takes no dashes, as in {setting}.")
    return [*map(_tidy_override, overrides_of(arguments)), *flags_of(arguments)]


def _tidy_override(override: str) -> str:
    key, equals, value = override.partition("=")
    if not equals and key in options_of("action"):
        raise UserError(f"Write action={key}. Every argument has the form key=value.")
    if key == "data" and re.search(r"[./\\]", value) and "$" not in value:
        raise UserError(
            f"data names a kind of source. For a sheet of scans, write data=table data.path={value}; "
            "for a folder of BIDS derivatives, data=bids in place of data=table."
        )
    if key in GROUPS and re.fullmatch(r"[\d.]+|true|false|null", value, re.IGNORECASE):
        raise UserError(unknown_option(key, value, options_of(key)))
    if equals and key.lstrip("+").startswith("tune."):
        return as_list(override)
    if re.search(r"[^\x00-\x7f]|^~|/.*[=(&]|[=(&].*/", value) and not re.search(r"""["'\[{,]""", value):
        return f"{key}='{value}'"
    return override


def flags_of(arguments: Sequence[str]) -> list[str]:
    return [word for before, word in pairwise(["", *arguments]) if _is_flag(word, before)]


def overrides_of(arguments: Sequence[str]) -> list[str]:
    return [word for before, word in pairwise(["", *arguments]) if not _is_flag(word, before)]


def _is_flag(word: str, before: str) -> bool:
    return word.startswith("-") or before in _FLAGS_WITH_VALUE


def is_tunable(key: str) -> bool:
    section, _, name = key.partition(".")
    in_recipe = section in ("model", "train", "features") and name not in ("", "name", "_target_")
    return in_recipe or key == "connectivity"


def parse(overrides: Sequence[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(list(overrides))


def as_list(argument: str) -> str:
    """`key=1,2` and `key=range(1,3)` as `key=[1,2]`."""
    (override,) = parse([argument])
    if not override.is_sweep_override():
        return argument
    return f"{override.get_key_element()}=[{','.join(_values(override))}]"


def with_first_options(arguments: Sequence[str]) -> list[str]:
    """A sweep's arguments with each swept group at its first option.

    Hydra composes a sweep's own config with such a group's default, and so refuses the keys that it lacks.
    """
    if not {"-m", "--multirun"} & set(arguments):
        return list(arguments)
    return [
        f"{o.get_key_element()}={_values(o)[0]}"
        if o.is_choice_sweep() and "." not in o.key_or_group
        else str(o.input_line)
        for o in parse(overrides_of(arguments))
    ] + flags_of(arguments)


def tuning_command(arguments: Sequence[str], configured: Sequence[str]) -> str | None:
    """A sweep's command with its swept settings tuned instead. None if it sweeps no such setting.

    `configured` are the sweeps that a config file adds. The values never depend on how the sweep scored.
    """
    flags, typed = flags_of(arguments), overrides_of(arguments)
    words, tuned = [], False
    for override in {o.key_or_group: o for o in parse([*configured, *typed])}.values():
        key = override.key_or_group
        if override.is_sweep_override() and is_tunable(key):
            words.append(f"tune.{key}=[{','.join(_values(override))}]")
            tuned = True
        elif override.is_interval_sweep():
            words.append(f"{override.get_key_element()}={','.join(_values(override))}")
        elif not key.startswith(("hydra/sweeper", "hydra.sweeper.")):
            words.append(str(override.input_line))
    words += ["hydra.sweeper.params=null"] * bool(
        configured and "hydra.sweeper.params" not in " ".join(typed)
    )
    return shlex.join(["fmri-run", *flags, *words]) if tuned else None


def _values(override: Override) -> list[str]:
    interval = override.value()
    if not isinstance(interval, IntervalSweep):
        return list(override.sweep_string_iterator())
    there, back = (math.log, math.exp) if "log" in interval.tags else (float, float)
    assert interval.start is not None and interval.end is not None
    start, end = there(interval.start), there(interval.end)
    points = [
        back(start + (end - start) * n / (_POINTS_OF_AN_INTERVAL - 1)) for n in range(_POINTS_OF_AN_INTERVAL)
    ]
    whole = isinstance(interval.start, int) and isinstance(interval.end, int)
    return list(dict.fromkeys(str(round(point)) if whole else f"{point:.3g}" for point in points))
