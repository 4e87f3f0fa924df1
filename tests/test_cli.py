"""The command as users meet it: help, mistakes, sweeps, and being stopped."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
from rich.console import Console

from fmri_cli.commands import tidy
from fmri_cli.core.errors import UserError
from fmri_cli.reporting.terminal import Terminal
from tests.helpers import QUICK, ROOT, SMALL, command, options, read, run, score, start

LONG = [*SMALL, "cv.folds=8", "train.epochs=12", "train.patience=null", "baselines=[]", "out=run"]


def test_help_lists_the_groups_without_importing_anything_slow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fmri_cli", "--help"], capture_output=True, text=True
    )
    for group in ("action", "data", "connectivity", "model", "cv", "protocol"):
        assert f"{group}: {', '.join(options(group))}" in done.stdout
    assert not {"torch", "pandas", "numpy"} & {
        line.split("|")[-1].strip() for line in done.stderr.splitlines()
    }


@pytest.mark.all_cores
def test_the_bare_command_learns_the_simulated_effect():
    status, output, errors = command()
    assert (status, errors) == (0, "")
    assert "simulated" in output
    assert "\x1b" not in output
    folder = output.split()[-1]
    assert score(folder) > 0.75
    assert {path.name for path in Path().iterdir()} <= {"cache", "user-cache", "outputs"}
    assert [path.name for path in Path("outputs").iterdir()] == ["synthetic"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.lrr=1", "There is no setting train.lrr"),
        ("model=gnn", "There is no model=gnn. Choose from"),
        ("data.size=${nothing}", "nothing"),
        ("seed=1,2", "Add -m"),
        ("cv.folds=500", "cv.folds=500 is more than the cohort's 120 people."),
    ],
)
def test_a_mistake_is_a_short_message(override, message):
    status, _, errors = command(override)
    assert status == 1
    assert message in errors
    assert "Traceback" not in errors
    assert errors.startswith("Error: ")
    assert len(errors) < 400
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    "override",
    [
        *("train.lr=-1", "train.lr=nan", "train.epochs=0", "train.batch_size=1.5", "train.optimizer=sgd"),
        *("cv.folds=1", "cv.folds=true", "seed=-1", "device=tpu", "device=cuda:99", "baselines=[nothing]"),
        *("model.hidden=0", "model.dropout=1", "model.skip=15", "model.name=../x", "model._target_=no.Such"),
        *(
            "data.max_dead=2",
            "features.windows.length=500",
            "features.windows=null",
            "features.graph.share=0",
        ),
        *("+train.momentum=1", "+model.depth=2", "+colour=red", "+data.atlas=aal"),
    ],
)
def test_an_impossible_value_fails_before_any_work(override):
    with pytest.raises(UserError, match=override.lstrip("+").partition("=")[0]):
        run(*SMALL, override)
    assert not Path("outputs").exists()


def test_flags_may_stand_anywhere_and_paths_may_have_accents():
    typed = ["model=linear", "-m", "seed=0,1", "-cd", "my", "out=~/données (2)", "data.atlas=[cc200,ho]"]
    assert tidy(typed) == [
        "model=linear",
        "seed=0,1",
        "out='~/données (2)'",
        "data.atlas=[cc200,ho]",
        "-m",
        "-cd",
        "my",
    ]


@pytest.mark.all_cores
def test_a_sweep_puts_its_runs_under_out_and_survives_a_failing_job():
    status, _, errors = command("model=linear", "-m", *SMALL, "cv.folds=2,99,3", "baselines=[]", "out=étude")
    assert status == 1
    assert "cv.folds=99" in errors
    assert "Traceback" not in errors
    assert sorted(
        read(folder, "predictions.csv")["fold"].nunique() for folder in Path("étude").glob("linear-*")
    ) == [2, 3]
    assert [path.name for path in Path("outputs").iterdir()] == ["sweeps"]


@pytest.mark.usefixtures("no_figures")
def test_a_terminal_gets_bars_and_a_table(monkeypatch):
    console = Console(force_terminal=True, record=True, width=120, markup=False)
    monkeypatch.setattr("fmri_cli.actions.session.Terminal", lambda: Terminal(console))
    folder = run(*SMALL, *QUICK)
    shown = console.export_text()
    assert "━" in shown
    assert f"auc_pooled         {score(folder):.3f} (" in shown


def test_a_table_too_wide_for_the_window_continues_below():
    console = Console(force_terminal=True, record=True, width=24, markup=False)
    table = pd.DataFrame({"site": ["北京", "b"], "frames": ["202-316", "78"], "age": ["27.9 (10.5)", ""]})
    Terminal(console).show_table("By site", table)
    assert console.export_text().splitlines() == [
        *("", "By site", "site  frames", "北京  202-316", "b     78"),
        *("", "site  age", "北京  27.9 (10.5)", "b"),
    ]


def wait_for_a_fit(process):
    while not list(Path("run").glob("fits/*/*.json")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def assert_carries_on(*overrides):
    """The same command keeps the finished fits, and ends as an undisturbed one does."""
    kept = {path: path.stat().st_mtime_ns for path in Path("run").glob("fits/*/*.json")}
    assert kept
    assert not Path("run/metrics.csv").exists()
    resumed, undisturbed = run(*overrides), run(*overrides, "out=undisturbed", "cache=cold")
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert (resumed / "predictions.csv").read_bytes() == (undisturbed / "predictions.csv").read_bytes()
    assert not list(resumed.rglob("*.partial"))


@pytest.mark.usefixtures("no_figures")
@pytest.mark.all_cores
def test_killed_it_leaves_no_worker_and_carries_on():
    process = start(*LONG)
    wait_for_a_fit(process)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=60)  # the pipes close only when every worker has gone too
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            assert not worker.open_files()
    assert_carries_on(*LONG)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.all_cores
def test_ctrl_c_is_explained_and_carries_on():
    process = start(
        *LONG, start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for_a_fit(process)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors.splitlines()) == (130, [errors.strip()])
    assert "Finished fits are kept" in errors
    assert_carries_on(*LONG)


def test_a_full_disk_is_explained_and_keeps_finished_fits():
    """A limit on file size fails a write as a full disk does. Fits are under it, and figures over."""
    overrides = [*SMALL, "model=linear", "baselines=[]", "out=run"]
    status, _, errors = command(
        *overrides, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert status == 1
    assert "No space is left to write run/" in errors
    assert "Traceback" not in errors
    assert len(list(Path("run").glob("fits/*/*.json"))) == 10
    assert not list(Path("run").glob("*.partial"))
    assert (run(*overrides) / "confusion.png").stat().st_size > 9000


@pytest.mark.usefixtures("no_figures")
def test_two_identical_commands_at_once():
    processes = [start(*LONG), start(*LONG)]
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert sum("Fitting gnn_lstm: 8 done" in output for output in outputs) == 1
    assert read("run", "predictions.csv").equals(read(run(*LONG, "out=alone"), "predictions.csv"))


def test_a_wheel_runs_outside_the_checkout():
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        Path("dist").resolve(),
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(Path("dist").glob("*.whl"))).extractall()  # `python -m` finds this copy first
    shutil.copy("fmri_cli/conf/model/majority.yaml", "fmri_cli/conf/model/only_in_the_wheel.yaml")
    status, output, errors = command("model=only_in_the_wheel", *SMALL)
    assert (status, errors) == (0, "")
    assert score(output.split()[-1], "auc") == 0.5
