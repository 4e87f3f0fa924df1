"""What makes two fits the same: settings, precision and the source code that computes them."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType

from pydantic_core import to_jsonable_python

from fmri_cli.core.hashing import digest
from fmri_cli.training.recipe import Recipe

_PACKAGE = Path(__file__).resolve().parents[1]
# Reading and splitting are left out: what they produce is hashed as data.
_ENGINE = ("features/*.py", "training/*.py", "evaluation/scores.py", "evaluation/balancing.py")
_LIBRARIES = tuple(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib"))


def recipe_identity(recipe: Recipe, precision: str) -> str:
    files = {path for pattern in _ENGINE for path in _PACKAGE.glob(pattern)}
    files |= model_files(sys.modules[recipe.model.__module__])
    sources = sorted(digest(path.read_bytes().replace(b"\r\n", b"\n")) for path in files)
    settings = to_jsonable_python(recipe.settings())
    settings.get("train", {}).pop("precision", None)  # what counts is what `auto` came to
    return digest(recipe.model.__qualname__, settings, precision, sources)


def model_files(module: ModuleType) -> set[Path]:
    """A model's file and, recursively, the models' and the user's own files that it imports."""
    home = module.__name__.partition(".")[0]
    files: set[Path] = set()
    queue = [module]
    while queue:
        current = queue.pop()
        path = Path(getattr(current, "__file__", None) or "").resolve()
        if path in files or path.suffix != ".py":
            continue
        if path.is_relative_to(_PACKAGE):
            own = path.is_relative_to(_PACKAGE / "models")
        else:
            in_library = "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARIES))
            own = current.__name__.partition(".")[0] == home or not in_library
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
