"""What makes two fits the same: settings, precision and the source code that computes them."""

import ast
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType

import torch
from pydantic_core import to_jsonable_python

from fmri_cli.core.hashing import code_version, digest, source_digest
from fmri_cli.core.mistakes import PACKAGE, in_library
from fmri_cli.training.arguments import TARGET
from fmri_cli.training.recipe import Recipe

# Reading and splitting are left out: what they produce is hashed as data.
_ENGINE = ("features/*.py", "training/*.py", "evaluation/scores.py", "evaluation/balancing.py")
# Each model's files as they were on import. A file that is edited during a run is not the code that runs.
_imported: dict[ModuleType, dict[Path, str]] = {}


def recipe_identity(recipe: Recipe, precision: str) -> str:
    settings = to_jsonable_python(recipe.settings())
    settings.get("train", {}).pop("precision", None)  # what counts is what `auto` came to
    return digest(recipe.model.__qualname__, settings, precision, code_version(*_ENGINE), model_code(recipe))


def applied_code(recipe: Recipe) -> str:
    """A hash of the code that leads from a new scan to a saved fit's answer."""
    return digest(code_version(*_ENGINE), model_code(recipe), torch.__version__)


def model_modules(recipe: Recipe) -> list[str]:
    """The module of the model's class and, if that is an adapter, of what it adapts."""
    adapted = recipe.arguments.get(TARGET)
    return [recipe.model.__module__, *([adapted.rpartition(".")[0]] if adapted else [])]


def model_code(recipe: Recipe) -> str:
    """A hash of the model's own source files."""
    hashes: dict[Path, str] = {}
    for module in map(import_module, model_modules(recipe)):
        if module not in _imported:
            _imported[module] = _hashes(model_files(module))
        hashes |= _imported[module]
    return digest(sorted(hashes.values()))


def forget_edited() -> None:
    """Have a user's modules imported afresh if their files have changed, as between the jobs of a sweep."""
    for module, hashes in list(_imported.items()):
        own = {path: hashed for path, hashed in hashes.items() if not path.is_relative_to(PACKAGE)}
        if own != _hashes(filter(Path.exists, own)):
            del _imported[module]
            for name in [name for name, loaded in list(sys.modules.items()) if _file(loaded) in own]:
                del sys.modules[name]


def _hashes(files: Iterable[Path]) -> dict[Path, str]:
    return {path: source_digest(path) for path in files}


def _file(module: ModuleType) -> Path:
    return Path(getattr(module, "__dict__", {}).get("__file__") or "").resolve()


def model_files(module: ModuleType) -> set[Path]:
    """A model's file and, recursively, the models' and the user's own files that it imports."""
    home = module.__name__.partition(".")[0]
    files: set[Path] = set()
    queue = [module]
    while queue:
        current = queue.pop()
        path = _file(current)
        if path in files or path.suffix != ".py":
            continue
        if path.is_relative_to(PACKAGE):
            own = path.is_relative_to(PACKAGE / "models")
        else:
            own = current.__name__.partition(".")[0] == home or not in_library(path)
        if own:
            files.add(path)
            queue += _imported_modules(path, current.__package__)
    return files


def _imported_modules(path: Path, package: str | None) -> Iterator[ModuleType]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
        yield from filter(None, map(_module, names))


def _module(name: str) -> ModuleType | None:
    """A module or, if it is imported only inside a function and so is not loaded yet, its empty shell."""
    if name in sys.modules:
        return sys.modules[name]
    parent = name.rpartition(".")[0]
    if parent and not hasattr(sys.modules.get(parent), "__path__"):
        return None
    spec = find_spec(name)
    return module_from_spec(spec) if spec and str(spec.origin).endswith(".py") else None
