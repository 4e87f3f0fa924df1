"""The assistant is forked only by a process without torch, so these tests start their own."""

import subprocess
import sys

import pytest

from fmri_cli.core.parallel import cores
from tests.helpers import QUICK, SMALL, command, run

SCRIPT = """
import os, signal
from fmri_cli.core.assistant import assistant, delegate

with assistant():
    other = delegate("os:getpid")()
    assert other != os.getpid()
    # Answers wait to be read in any order, and large ones block no request.
    first, second = (delegate("builtins:bytes", bytes([byte]) * 2_000_000) for byte in (1, 2))
    assert second()[-1] == 2 and first()[-1] == 1
    try:
        delegate("builtins:int", "one")()
    except ValueError as error:
        print(error)
    waiting = delegate("time:sleep", 0.1), delegate("os:getpid")
    os.kill(other, signal.SIGKILL)
    assert waiting[1]() in (other, os.getpid()) and delegate("os:getpid")() == os.getpid()
"""


@pytest.fixture(autouse=True)
def _needs_a_second_core(_one_core):
    if cores() == 1 or sys.platform != "linux":
        pytest.skip("needs Linux and two cores")


@pytest.mark.all_cores
def test_work_is_done_elsewhere_and_here_if_that_fails():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert (done.stderr, done.stdout) == ("", "invalid literal for int() with base 10: 'one'\n")


@pytest.mark.all_cores
def test_a_command_draws_what_this_process_would(tmp_path):
    keys = ["model=linear", *SMALL, *QUICK[:1], "baselines=[majority]"]
    status, _, errors = command(*keys, "out=there")
    assert (status, errors) == (0, "")
    here = run(*keys, "out=here")
    for name in ("confusion.png", "roc.png", "calibration.png", "training.png", "metrics.csv"):
        assert (tmp_path / "there" / name).read_bytes() == (here / name).read_bytes()
    assert (tmp_path / "there" / "report.html").read_text().count("<img") == 4
