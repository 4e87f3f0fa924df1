"""The `fmri-run` command: compose the config, run its action, and turn failures into messages.

Nothing slow is imported here, so that `--help` answers at once.
"""

import atexit
import gc
import importlib
import os
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn

import hydra
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from fmri_cli import __version__
from fmri_cli.commands import tidy, with_first_options
from fmri_cli.config import CONF, VERSION_BASE, order_stock
from fmri_cli.core.assistant import assistant, delegate
from fmri_cli.core.errors import UserError
from fmri_cli.messages import EXPLAINED, RESUME, explain
from fmri_cli.own_configs import fault_in_command
from fmri_cli.own_folders import use_own_folders

_typed: list[str] = []  # the command's arguments


@hydra.main(str(CONF), "config", version_base=VERSION_BASE)
def _dispatch(config: DictConfig) -> None:
    try:
        use_own_folders()
        with assistant():
            _look_ahead(config)
            importlib.import_module(f"fmri_cli.actions.{config.action}").run(config, sweep=False)
    except EXPLAINED as error:
        _fail(error)


def _look_ahead(config: DictConfig) -> None:
    """Start what a run will ask for. The config is not checked yet, and a wrong guess costs nothing."""
    with suppress(Exception):
        if config.action == "evaluate":
            order_stock([*config.baselines, config.model.name])
        if config.action in ("compare", "explain") or config.figures:
            delegate("fmri_cli.reporting.figures:warm_up")


class Sweeping(Callback):
    """Takes over `-m`. Hydra has no hook between a sweeper and its launcher, where jobs are checked."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            use_own_folders()
            status = importlib.import_module("fmri_cli.sweeps.supervisor").run(config, _typed)
        except Exception as error:  # Hydra would make it a warning, and run the sweep itself
            _fail(error)
        sys.exit(status)


def main() -> None:
    if "--version" in sys.argv:  # Hydra would print its own
        print(f"fmri-run {__version__}")
        return
    # Searching the libraries' million objects for garbage would take a third of the imports' time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors, not print them
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # or only 8 streams run at once
    try:
        _typed[:] = tidy(sys.argv[1:])
        sys.argv[1:] = with_first_options(_typed)
        _dispatch()
    except KeyboardInterrupt:
        _exit(130, f"Interrupted. {RESUME}")
    except Exception as error:
        _fail(UserError(fault) if (fault := fault_in_command(_typed)) else error)


def _fail(error: Exception) -> NoReturn:
    if isinstance(error, BrokenPipeError):  # as after `| head`: nobody is reading
        os._exit(141)
    if not isinstance(error, EXPLAINED):
        traceback.print_exception(error)
    _exit(1, f"Error: {explain(error)}")


def _exit(status: int, message: str) -> NoReturn:
    """Leave without waiting for threads that are still computing. Every file is whole or absent."""
    print(message, file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(status)
