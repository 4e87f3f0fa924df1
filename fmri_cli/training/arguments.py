"""Checking a model's class and its config keys, and choosing the adapter for one of another kind."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from pydantic import ConfigDict, Field, create_model
from torch import nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.mistakes import explained, in_library
from fmri_cli.core.settings import Settings, parse
from fmri_cli.features.inputs import INPUTS
from fmri_cli.models import scikit, sparse_graph

TARGET, SEED = "_target_", "_seed_"  # an adapter's own arguments, beside the keys of what it adapts


def model_and_arguments(
    found: Any, target: str, keys: Mapping[str, Any], seed: int
) -> tuple[type[nn.Module], dict[str, Any]]:
    """What the engine is to build for the class or function that a config's `target` names."""
    model = _adapter(found, target) or found
    if model is scikit.Scikit:
        keys = {**keys, TARGET: target, SEED: seed}
    elif model is sparse_graph.SparseGraph:
        keys = {**sparse_graph.usual_sizes(found), **keys, TARGET: target}
    return model, checked_arguments(model, keys)


def checked_arguments(model: type[nn.Module], values: Mapping[str, Any]) -> dict[str, Any]:
    """Check a model's class, and its config keys against its constructor's annotations."""
    if model in (scikit.Scikit, sparse_graph.SparseGraph):
        return _adapted_arguments(model, values)
    _check_inputs(model)
    first = next(iter(inspect.signature(model).parameters.values()), None)
    if first is None or first.name in values or first.kind is first.VAR_KEYWORD:
        raise UserError(
            f"{model.__name__}'s constructor must take `shapes` first, and then the keys of its YAML file."
        )
    return _checked_keys(model, values, supplied={first.name})


def _adapter(found: Any, target: str) -> type[nn.Module] | None:
    if not inspect.isclass(found):
        # A run's folder names its model, and must not be able to have any installed function called.
        if inspect.isfunction(found) and not in_library(Path(found.__code__.co_filename).resolve()):
            return scikit.Scikit
    elif issubclass(found, nn.Module):
        sparse = not hasattr(found, "inputs") and sparse_graph.is_sparse(found)
        return sparse_graph.SparseGraph if sparse else None
    elif hasattr(found, "fit") and hasattr(found, "get_params"):
        return scikit.Scikit
    raise UserError(
        f"model._target_={target} must be an nn.Module class, a scikit-learn classifier's class, "
        "or a function in a file of your own that returns such a classifier."
    )


def _adapted_arguments(adapter: type[nn.Module], values: Mapping[str, Any]) -> dict[str, Any]:
    target = values[TARGET]
    found = resolve_name(target)
    if _adapter(found, target) is not adapter:
        raise UserError(f"{target} is no longer the same kind of model.")
    own = {key: value for key, value in values.items() if key in (TARGET, SEED)}
    if adapter is sparse_graph.SparseGraph:
        own |= {key: value for key, value in values.items() if value in sparse_graph.SIZES}
    keys = _checked_keys(found, {key: values[key] for key in values if key not in own}, supplied=set(own))
    if adapter is scikit.Scikit:
        with explained(f"{target} could not be built"):
            scikit.make_classifier(target, keys, values[SEED])
    return own | keys


def _check_inputs(model: type[nn.Module]) -> None:
    name, inputs = model.__name__, getattr(model, "inputs", None)
    if not (issubclass(model, nn.Module) and inputs and isinstance(inputs, tuple | list)):
        raise UserError(
            f"{name} must be an nn.Module whose class attribute `inputs` is a tuple of names, such as "
            f'("edges",), from: {", ".join(INPUTS)}. Only a graph model, whose forward takes `edge_index` '
            "or `data`, needs none."
        )
    if unknown := [str(one) for one in inputs if one not in INPUTS]:
        raise UserError(f"{name}.inputs names {', '.join(unknown)}. Choose from: {', '.join(INPUTS)}.")
    try:
        inspect.signature(model.forward).bind(None, **dict.fromkeys(inputs))
    except TypeError as error:
        raise UserError(
            f"{name}.forward must take just the arguments that {name}.inputs names, "
            f"{', '.join(inputs)}: {error}."
        ) from None


def _checked_keys(make: Callable[..., Any], values: Mapping[str, Any], supplied: set[str]) -> dict[str, Any]:
    """Arguments with a default are left to it unless they are set, since it may be any object."""
    try:
        hints = get_type_hints(make.__init__ if inspect.isclass(make) else make, include_extras=True)
    except NameError:  # a type that is imported only for type checkers
        hints = {}
    parameters = inspect.signature(make).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    names = [p.name for p in named if p.name not in supplied and (p.name in values or p.default is p.empty)]
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        names += [key for key in values if key not in names]
    # Aliases, since an argument may be called `copy` or `json`, as pydantic's own methods are.
    fields: dict[str, Any] = {f"key_{name}": (hints.get(name, Any), Field(alias=name)) for name in names}
    checked = parse(create_model("Arguments", __base__=_Arguments, **fields), values, "model")
    return {name: getattr(checked, f"key_{name}") for name in names}


class _Arguments(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True)
