"""What the tests of sweeps share."""

import logging
import os
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from fmri_cli import cli
from fmri_cli.training import cpu, loop
from tests.helpers import SMALL

LINEAR = [*SMALL, "model=linear", "cv.folds=3", "baselines=[]"]
NETWORK = [
    *SMALL,
    "model=gnn_lstm",
    "features.windows.count=3",
    "cv.folds=2",
    "train.epochs=2",
    "baselines=[]",
]


def main(*arguments):
    """The command, in this process. Returns its exit status."""

    def leave(status, message):
        print(message, file=sys.stderr)
        raise SystemExit(status)

    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        patch.setattr(sys, "argv", ["fmri-run", "device=cpu", "cache=cache", *arguments])
        patch.setattr(cli, "_exit", leave)
        patch.setattr(logging.root, "handlers", [])  # Hydra adds its own
        try:
            cli.main()
        except SystemExit as end:
            return end.code
    return 0


def last_sweep():
    return max(Path("outputs/sweeps").iterdir())


def jobs():
    return pd.read_csv(last_sweep() / "jobs.csv", keep_default_na=False)


def count_fits(monkeypatch):
    """The list to which each job that is fitted from now on is added."""
    fitted, fit = [], loop.fit
    monkeypatch.setattr(cpu, "cores", lambda: 1)  # or networks train in other processes
    monkeypatch.setattr(loop, "fit", lambda job, *rest: fitted.append(job) or fit(job, *rest))
    return fitted
