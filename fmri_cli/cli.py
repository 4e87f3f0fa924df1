"""The `fmri-run` command: compose the config, run its action, and turn failures into messages.

Nothing slow is imported here, so that `--help` answers at once.
"""

import errno
import importlib
import os
import re
import sys
from typing import NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from fmri_cli.config import CONF, VERSION_BASE
from fmri_cli.core.errors import UserError

_RESUME = "Finished fits are kept, and the same command carries on from them."
_EXPLAINED = (UserError, OSError, MemoryError, HydraException, OmegaConfBaseException)
_FLAGS_WITH_VALUE = {"-c", "--cfg", "-p", "--package", "-cp", "--config-path", "-cn", "--config-name"}
_FLAGS_WITH_VALUE |= {"-cd", "--config-dir", "-i", "--info", "-sc", "--shell-completion"}


@hydra.main(str(CONF), "config", version_base=VERSION_BASE)
def _dispatch(config: DictConfig) -> None:
    sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    try:
        importlib.import_module(f"fmri_cli.actions.{config.action}").run(config, sweep=sweep)
    except _EXPLAINED as error:
        if not sweep:
            _exit(1, f"Error: {explain(error)}")
        # Hydra goes on, and at the end reports only the first job that failed.
        print(f"This job failed: {explain(error)}", file=sys.stderr)
        raise


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors, not print them
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # or only 8 streams run at once
    sys.argv[1:] = tidy(sys.argv[1:])
    try:
        _dispatch()
    except KeyboardInterrupt:
        _exit(130, f"Interrupted. {_RESUME}")
    except _EXPLAINED as error:
        _exit(1, f"Error: {explain(error)}")


def tidy(arguments: list[str]) -> list[str]:
    """Accept flags between overrides, and paths with accents, which Hydra's grammar does not."""
    flags, overrides = [], []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        key, equals, value = argument.partition("=")
        if argument.startswith("-") or before in _FLAGS_WITH_VALUE:
            flags.append(argument)
        elif (
            equals
            and re.search(r"[^\x00-\x7f]|^~|/.*[=(&]|[=(&].*/", value)
            and not re.search(r"""["'\[{,]""", value)
        ):
            overrides.append(f"{key}='{value}'")
        else:
            overrides.append(argument)
    return overrides + flags


def explain(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return f"The machine ran out of memory. {_RESUME}"
    if isinstance(error, OSError) and not isinstance(error, HydraException):
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return f"No space is left to write {error.filename}. Free some. {_RESUME}"
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    text = str(error)
    if isinstance(error, UserError):
        return text
    if unknown := re.match(r"Could not override '(.*?)'", text):
        return f"There is no setting {unknown[1]} here. Add `--cfg job` to a command to list its settings."
    if option := re.search(r"Could not find '(.*)/(.*?)'\s+Available options in .*\n((?:\t.*\n)+)", text):
        return f"There is no {option[1]}={option[2]}. Choose from {', '.join(option[3].split())}."
    return text.partition("\nConfig search path")[0].partition("\n    full_key")[0].strip()


def _exit(status: int, message: str) -> NoReturn:
    """Leave without waiting for threads that are still computing. Every file is whole or absent."""
    print(message, file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(status)
