"""From the `tune` section to the recipes that it asks to try."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from fmri_cli.actions.recipes import recipe_of
from fmri_cli.commands import is_tunable
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.settings import flatten, parse
from fmri_cli.evaluation.tuning import Candidate, Rule, Tuning

_MOST_CANDIDATES = 1000


def tuning_of(values: Mapping[str, Any]) -> Tuning | None:
    """Every combination of the listed values that gives another recipe. None if nothing is listed."""
    if (section := values.get("tune")) is None:
        return None
    if not isinstance(section, Mapping):
        raise UserError("tune needs keys and their values, as in tune.train.lr=1e-3,3e-4.")
    rule = parse(Rule, {key: section[key] for key in Rule.model_fields if key in section}, "tune")
    listed = {key: value for key, value in flatten(section) if key not in Rule.model_fields}
    grid = {key: _checked(key, listed[key]) for key in sorted(listed) if listed[key] is not None}
    if not grid:
        return None
    if (count := math.prod(map(len, grid.values()))) > _MOST_CANDIDATES:
        raise UserError(f"tune lists {count:,} combinations, and the limit is {_MOST_CANDIDATES:,}.")
    candidates = [
        _candidate(values, dict(zip(grid, one, strict=True))) for one in itertools.product(*grid.values())
    ]
    effects = [digest(to_jsonable_python(candidate.recipe.settings())) for candidate in candidates]
    for key in grid:
        beside = defaultdict(set)
        for candidate, effect in zip(candidates, effects, strict=True):
            beside[digest(candidate.values | {key: None})].add(effect)
        if len(grid[key]) > 1 and max(map(len, beside.values())) == 1:
            raise UserError(f"tune.{key}: these values make no difference to {candidates[0].recipe.name}.")
    return Tuning(rule, tuple(candidates[effects.index(effect)] for effect in dict.fromkeys(effects)))


def _checked(key: str, listed: Any) -> list[Any]:
    if not is_tunable(key):
        raise UserError(
            f"tune.{key} is not possible. Tune connectivity or a setting under model, train or features, "
            "and sweep anything else with -m."
        )
    if listed == []:
        raise UserError(f"tune.{key} lists no values.")
    return listed if isinstance(listed, list) else [listed]


def _candidate(values: Mapping[str, Any], chosen: dict[str, Any]) -> Candidate:
    changed = copy.deepcopy(dict(values))
    for key, value in chosen.items():
        *sections, name = key.split(".")
        place: Any = changed
        for section in sections:
            if not isinstance(place := place.get(section), dict):
                raise UserError(f"tune.{key}: {key.rpartition('.')[0]} is not set for this model.")
        both = isinstance(value, dict) and isinstance(place.get(name), dict)
        place[name] = place[name] | value if both else copy.deepcopy(value)
    try:
        return Candidate(chosen, recipe_of(changed))
    except UserError as error:
        raise UserError(f"In tune: {error}") from None
