"""From a paper's declaration and the command line to the command of each of its runs.

Later wins: the preset, the paper's `when`, what was typed, the row's choices, and the column.
A row's own keys beat what was typed, or its label would no longer be true.
"""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.papers.declaration import Column, Overrides, Paper, Row
from fmri_cli.papers.evidence import Variant

_GROUPS = ("experiment", "data", "model", "cv", "connectivity", "harmonize", "protocol")
_OWN = re.compile(r"action|experiment|out|quick|extra|tables|dry_run|paper(\..*)?")
_UNMARKED = re.compile(r"data|device|cache|cache_gb|memory_gb|data\.(root|path|pattern|phenotypes|\w*url)")
_REFUSED = {
    "model": "The tables name their models. extra={} adds one on the same folds.",
    "protocol": "Each table has a column for either protocol. as_published.<switch> changes the paper's.",
    "data.shuffle_labels": "Each table has a column for shuffled labels.",
}
_ABSENT = object()


@dataclass(frozen=True)
class Command:
    """One `action=evaluate`: its config groups, and the keys that differ from theirs, as JSON."""

    groups: tuple[tuple[str, str], ...]
    keys: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        return shlex.join(f"{key}={_typed(value)}" for key, value in (*self.groups, *self.keys))


@dataclass
class Commands:
    paper: Paper
    quick: bool
    arguments: Sequence[str]  # the command line's overrides
    typed: Overrides = field(init=False, default_factory=dict)
    texts: dict[str, str] = field(init=False, default_factory=dict)
    applied: set[str] = field(init=False, default_factory=set)
    _composed: dict[tuple[tuple[str, str], ...], Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for override in OverridesParser.create().parse_overrides(list(self.arguments)):
            key, value = override.key_or_group, override.value()
            if override.is_delete():
                raise UserError(f"{override.input_line}: action=reproduce removes no key. Set it to null.")
            if key in _REFUSED:
                raise UserError(f"{key} cannot be set here. {_REFUSED[key].format(value)}")
            if not _OWN.fullmatch(key):
                self.typed[key] = value
            if key.startswith("paper.") or not (_OWN.fullmatch(key) or _UNMARKED.fullmatch(key)):
                self.texts[key] = str(override.input_line).lstrip("+")

    @property
    def variant(self) -> Variant:
        sources = {dataset.source for dataset in self.paper.datasets.values()}
        data = self.typed.get("data")
        return Variant(self.quick, None if {data} == sources else data, self.texts, frozenset(self.typed))

    def of(self, row: Row, column: Column) -> Command:
        source = self.typed.get("data", self.paper.datasets[row.data].source)
        holds = [source, *["published"] * (column != "strict"), *["quick"] * self.quick]
        shared = _merged(self.paper.when, holds) | self.typed
        chosen = {key: value for choice in row.choices for key, value in choice.set.items()}
        for choice in row.choices:
            chosen |= _merged(choice.when, holds)
        if column != "strict":
            chosen |= {"protocol": "published", "data.shuffle_labels": column == "shuffled"}

        asked = {"experiment": self.paper.experiment, "data": source} | shared | chosen
        groups = {key: asked[key] for key in _GROUPS if key in asked}
        keys: Overrides = {"baselines": []}
        if row.own_recipe:  # of the preset, only the cohort and the folds
            preset = self._values({key: groups[key] for key in ("experiment", "data", "cv") if key in groups})
            del groups["experiment"]
            groups["cv"] = preset["cv"]["name"]
            keys |= {f"{part}.{key}": value for part in ("data", "cv") for key, value in preset[part].items()}
        values = self._values(groups)
        for key, value in shared.items():
            if key in _GROUPS or (
                _at(values, key) is not _ABSENT and not (row.extra and key.startswith("model."))
            ):
                self.applied.add(key)
                keys[key] = value
        if unknown := [key for key in chosen if _at(values, key) is _ABSENT]:
            raise UserError(f"The row {', '.join(row.names)} sets {unknown[0]}, which its run does not have.")
        changed = {k: v for k, v in (keys | chosen).items() if k not in _GROUPS and v != _at(values, k)}
        return Command(tuple(groups.items()), tuple(sorted((k, json.dumps(v)) for k, v in changed.items())))

    def config(self, command: Command, **more: Any) -> DictConfig:
        """Composing takes longer than a small run, so it is done once for each set of groups."""
        config = OmegaConf.create(self._values(dict(command.groups)) | more)
        assert isinstance(config, DictConfig)
        for key, value in command.keys:
            OmegaConf.update(config, key, json.loads(value))
        return config

    def _values(self, groups: Mapping[str, str]) -> dict[str, Any]:
        if (key := tuple(groups.items())) not in self._composed:
            self._composed[key] = OmegaConf.to_container(compose([f"{group}={name}" for group, name in key]))
        return self._composed[key]


def _merged(when: Mapping[str, Overrides], holds: Sequence[str]) -> Overrides:
    return {key: value for condition in holds for key, value in when.get(condition, {}).items()}


def _at(values: Any, key: str) -> Any:
    return reduce(
        lambda v, part: v.get(part, _ABSENT) if isinstance(v, dict) else _ABSENT, key.split("."), values
    )


def _typed(value: str) -> str:
    """JSON in Hydra's grammar, which differs in a mapping's keys. A plain word needs no quotes."""
    if not value.startswith(('"', "[", "{")):
        return value
    plain = json.dumps(json.loads(value), ensure_ascii=False, separators=(",", ":"))
    return re.sub(r'"(\w+)"(?=:)|"((?!(?:null|true|false|inf|nan)")[a-z]\w*)"', r"\1\2", plain)
