"""Where the configs are, and composing them outside the command line. Imports nothing slow."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig

_PACKAGE = Path(__file__).resolve().parent
# A wheel has the configs inside the package; a checkout has them beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent / "conf"
VERSION_BASE = "1.3"

# `cv.test_data` is typed like `data`: a source, then its keys. YAML cannot leave a node open to new keys.
for _name in ("same", *(path.stem for path in (CONF / "data").glob("*.yaml"))):
    ConfigStore.instance().store(_name, DictConfig({"name": _name}, flags={"struct": False}), "cv.test_data")


def compose(overrides: Sequence[str]) -> DictConfig:
    """The config for these overrides. During a command, its `--config-dir` is searched too."""
    running = GlobalHydra.instance().is_initialized()
    with nullcontext() if running else hydra.initialize_config_dir(str(CONF), version_base=VERSION_BASE):
        return hydra.compose("config", list(overrides))
