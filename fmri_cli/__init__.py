"""Fast, leak-free classification experiments on resting-state fMRI. docs/python.md describes the API."""

import importlib
from typing import Any

__version__ = "0.1.0"
__all__ = ["Run", "UserError", "compare", "load_run", "run"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("fmri_cli.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
