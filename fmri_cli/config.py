"""Where the configs are, and composing them outside the command line. Imports nothing slow."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fmri_cli.core.assistant import delegate

_PACKAGE = Path(__file__).resolve().parent
# A wheel has the configs inside the package; a checkout has them beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent / "conf"
VERSION_BASE = "1.3"
_stock: dict[str, Callable[[], DictConfig]] = {}

# `cv.test_data` is typed like `data`: a source, then its keys. YAML cannot leave a node open to new keys.
for _name in ("same", *(path.stem for path in (CONF / "data").glob("*.yaml"))):
    ConfigStore.instance().store(_name, DictConfig({"name": _name}, flags={"struct": False}), "cv.test_data")
# So is `tune`, which takes any key of a recipe.
ConfigStore.instance().store("open_tune", DictConfig({}, flags={"struct": False}), package="tune")


def compose(overrides: Sequence[str]) -> DictConfig:
    """The config for these overrides. During a command, the user's own folders are searched too."""
    running = GlobalHydra.instance().is_initialized()
    with nullcontext() if running else hydra.initialize_config_dir(str(CONF), version_base=VERSION_BASE):
        paths = [f"'{path}'" for path in _search_path_key()]
        return hydra.compose("config", [f"hydra.searchpath=[{','.join(paths)}]"] * bool(paths) + [*overrides])


def stock_config(model: str) -> DictConfig:
    """The config of `model=<model>` alone. Composing is slow, so it is kept unless a user may edit it."""
    if own_folders():
        return compose([f"model={model}"])
    order_stock([model])
    return _stock[model]()


def order_stock(models: Iterable[str]) -> None:
    """Have these configs made while this process does something else."""
    for model in models:
        if model not in _stock:
            _stock[model] = delegate("fmri_cli.config:compose", [f"model={model}"])


def own_folders() -> list[Path]:
    """The folders of `--config-dir` and `hydra.searchpath`."""
    if not GlobalHydra.instance().is_initialized():
        return []
    paths = [entry.path for entry in GlobalHydra.instance().config_loader().get_search_path().get_path()]
    files = [path.removeprefix("file://") for path in (*paths, *_search_path_key())]
    folders = [Path(file).resolve() for file in files if "://" not in file]
    return [folder for folder in dict.fromkeys(folders) if folder != CONF.resolve() and folder.is_dir()]


def _search_path_key() -> list[str]:
    return list(HydraConfig.get().searchpath) if HydraConfig.initialized() else []
