"""Checking a model's class and its config keys."""

import inspect
from collections.abc import Mapping
from typing import Any, get_type_hints

from pydantic import create_model
from torch import nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Settings, parse
from fmri_cli.features.inputs import INPUTS


def checked_arguments(model: type[nn.Module], values: Mapping[str, Any]) -> dict[str, Any]:
    """Check a model's class, and its config keys against its constructor's annotations."""
    inputs = getattr(model, "inputs", None)
    if not issubclass(model, nn.Module) or not inputs or not set(inputs) <= set(INPUTS):
        raise UserError(
            f"{model.__name__} must be an nn.Module whose class attribute `inputs` is a tuple "
            f"of names from: {', '.join(INPUTS)}."
        )
    hints = get_type_hints(model.__init__, include_extras=True)
    fields: dict[str, Any] = {
        parameter.name: (
            hints.get(parameter.name, Any),
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in list(inspect.signature(model).parameters.values())[1:]
    }
    return dict(parse(create_model("Arguments", __base__=Settings, **fields), values, "model"))
