"""The user's own config folders (`-cd`), and the Python files in them. Imports nothing slow."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra

from fmri_cli.config import CONF, VERSION_BASE, own_folders
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.mistakes import explained

_ENDINGS = (".yaml", ".yml")


@contextmanager
def searching(folder: str | os.PathLike[str]) -> Iterator[None]:
    """What `-cd` does, outside the command line. Hydra's compose has no argument for it."""
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise UserError(f"There is no folder {path}.")
    with hydra.initialize_config_dir(str(CONF), version_base=VERSION_BASE):
        loader: Any = GlobalHydra.instance().config_loader()
        loader.get_search_path().prepend("command-line", f"file://{path}", SearchPathQuery("schema"))
        loader.repository.initialize_sources(loader.get_search_path())
        yield


def use_own_folders() -> None:
    """Refuse configs that built-in ones hide, and make the Python files beside the others importable."""
    if hidden := _hidden_configs():
        raise UserError(
            f"A built-in config has the same name as {some(hidden)}, and would be used in its place. "
            "Give yours another name."
        )
    # Last, so that a file called random.py breaks no library. Spawned workers inherit the path.
    sys.path += [str(folder) for folder in _code_folders() if str(folder) not in sys.path]


def _hidden_configs() -> list[Path]:
    names = [path.relative_to(CONF) for path in sorted(CONF.rglob("*.yaml"))]
    own = (folder / name.with_suffix(end) for folder in own_folders() for name in names for end in _ENDINGS)
    return [path for path in own if path.is_file()]


def _code_folders() -> list[Path]:
    groups = [path.name for path in sorted(CONF.iterdir()) if path.is_dir()]
    configs = (path for own in own_folders() for group in groups for path in (own / group).rglob("*.yaml"))
    return list(dict.fromkeys([*sorted(path.parent for path in configs), *own_folders()]))


def load(target: object, key: str) -> Any:
    """The class or function that `target` names, as `file.Name`."""
    module, _, name = str(target).rpartition(".")
    parts = (*module.split("."), name)
    if not all(part.isidentifier() for part in parts) or "py" in parts[1:]:
        raise UserError(
            f"{key}={target} must be a Python file's name without .py, a dot, and a name in that file, "
            "as in my_model.MyModel. Use only letters, digits and underscores."
        )
    invalidate_caches()
    _check_file(module.partition(".")[0], key, target)
    with explained(f"{key}={target} cannot be imported"):
        found = import_module(module)
    if not hasattr(found, name):
        own = [own for own, value in vars(found).items() if getattr(value, "__module__", None) == module]
        raise UserError(f"{key}={target}: {module} has no {name}. It defines {some(own) or 'nothing'}.")
    return getattr(found, name)


def _check_file(module: str, key: str, target: object) -> None:
    files = [path for folder in _code_folders() if (path := folder / f"{module}.py").is_file()]
    if module in sys.modules:
        origin = getattr(sys.modules[module], "__file__", None)
    elif spec := find_spec(module):
        origin = spec.origin
    else:
        raise UserError(
            f"{key}={target} cannot be imported: there is no {module}.py. "
            "Put it beside the YAML file, or in the folder that -cd names."
        )
    for path in files:
        if path.resolve() != Path(origin or "").resolve():
            raise UserError(
                f"Python would load {origin or 'another module'} in place of {path}. Rename yours."
            )
