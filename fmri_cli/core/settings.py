"""Typed settings, checked before any work starts."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fmri_cli.core.errors import UserError

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Share = Annotated[float, Field(gt=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
ONE_OR_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
UserPath = Annotated[  # Hydra reads the folder 2024 as a number
    Path, BeforeValidator(lambda v: str(v) if type(v) is int else v), AfterValidator(Path.expanduser)
]
_WHY = dict.fromkeys(["tuple_type", "list_type"], "write a list, as in [a,b], or [] for none")


class Settings(BaseModel):
    """One section of the config. Defaults live in the YAML files, not here."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


S = TypeVar("S", bound=BaseModel)


def parse(kind: type[S], values: Mapping[str, Any], section: str = "") -> S:
    """Check `values`; an error names each key as it is typed on the command line."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        sentences: dict[str, str] = {}
        for problem in error.errors():
            key = ".".join(part for part in (section, *problem["loc"]) if isinstance(part, str) and part)
            if key in sentences and problem["type"] == "too_short":  # only because its items were refused
                continue
            why = _WHY.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                sentences[key] = f"There is no setting {key}."
            elif problem["type"] == "missing":
                meaning = getattr(kind.model_fields.get(str(problem["loc"][0])), "description", None)
                sentences[key] = f"{key} must be set{f': add {key}=<{meaning}>' if meaning else ''}."
            elif isinstance(problem["input"], Mapping):
                sentences[key] = f"{key}: {why}."
            else:
                value = "null" if problem["input"] is None else problem["input"]
                sentences[key] = f"{key}={value} is not possible: {why[0].lower()}{why[1:]}."
        raise UserError(" ".join(sentences.values())) from None


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings by their keys as they are typed: `train.lr`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
