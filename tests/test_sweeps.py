"""`-m` in one process: sharing work, failing, resuming, the dry run and the closing table."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fmri_cli.actions import evaluate, experiment
from fmri_cli.actions.session import Session
from fmri_cli.commands import tuning_command
from fmri_cli.config import compose
from fmri_cli.core.memory import Memory
from fmri_cli.core.progress import Progress
from fmri_cli.features import scans
from fmri_cli.models.linear import Linear
from fmri_cli.reporting.folder import FILES
from fmri_cli.training import engine
from tests.helpers import SMALL, read, run, score
from tests.sweeping import LINEAR, NETWORK, count_fits, jobs, last_sweep, main


@pytest.fixture(autouse=True)
def _empty_figures(no_figures, monkeypatch):
    def touch(results, folder):
        for name in FILES:
            (folder / name).touch()

    monkeypatch.setattr("fmri_cli.reporting.figures.write_figures", touch)
    monkeypatch.setattr("fmri_cli.reporting.comparing.page.write_figure_and_page", lambda *_: None)


def calls(monkeypatch, module, name):
    made, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: made.append(given) or function(*given))
    return made


def test_a_sweep_does_shared_work_once_and_ranks_its_settings(monkeypatch, capsys):
    sweep = ["-m", *LINEAR[:-1], "seed=0,1", "connectivity=pearson,partial", "baselines=[linear]", "out=runs"]
    assert main(*sweep, "--dry-run") == 0
    assert "4 to run, 0 finished earlier, 0 not valid. Different fits to make: 9." in capsys.readouterr().out
    assert {path.name for path in Path().iterdir()} <= {"cache", "user-cache"}

    fitted, loads = count_fits(monkeypatch), calls(monkeypatch, experiment, "load_cohort")
    inputs, grams = calls(monkeypatch, engine, "compute_inputs"), calls(monkeypatch, scans, "_gram")
    assert main(*sweep, "data.regions=12") == 0
    assert (len(fitted), len(loads), len(inputs), len(grams)) == (9, 1, 3, 3)
    folders = list(jobs()["folder"])
    alone = run(*LINEAR, "data.regions=12", "seed=1", "connectivity=partial", "baselines=[linear]")
    for name in ("predictions.csv", "baselines.csv"):
        assert read(folders[3], name).equals(read(alone, name))

    table = read(last_sweep(), "comparison.csv")
    swept = table[table["kind"] == "run"]
    assert list(swept["seeds"]) == [2, 2]
    assert list(swept["selected"]) == [True, False]
    assert list(swept["auc"]) == pytest.approx(sorted((score(f, "auc") for f in folders[:2]), reverse=True))

    nested = shlex.split((last_sweep() / "commands.txt").read_text().splitlines()[-1])
    assert shlex.join(nested) in capsys.readouterr().out
    assert main(*nested[1:], "seed=0") == 0
    assert set(read(jobs()["folder"][0], "tuning.csv")["connectivity"]) == {"pearson", "partial"}


def test_any_failure_ends_one_job_and_the_same_command_tries_only_that_again(monkeypatch, capsys):
    sweep = ["-m", *LINEAR, "model.penalties=[1],[2],[-3],[4]", "out=runs"]
    with monkeypatch.context() as patch:
        fit = Linear.fit
        patch.setattr(Linear, "fit", lambda self, *given: 1 / (self.penalties != [2]) and fit(self, *given))
        assert main(*sweep) == 1
    assert list(jobs()["status"]) == ["finished", "failed", "failed", "finished"]
    assert "ZeroDivisionError" in jobs()["error"][1]
    assert "Traceback" in Path(jobs()["folder"][1], "error.log").read_text()
    assert "Traceback" not in capsys.readouterr().err
    assert main("action=compare", "runs=runs") == 0
    listed = capsys.readouterr().out
    assert "division by zero" in listed
    assert "is not possible" in listed

    fitted = count_fits(monkeypatch)
    assert main(*sweep) == 1
    assert [job.recipe.arguments["penalties"] for job in fitted] == [(2,)] * 3
    assert list(jobs()["status"]) == ["finished", "finished", "failed", "finished"]
    assert not list(Path("runs").rglob("error.log"))
    assert len(list(Path("runs").glob("*.failed.json"))) == 1


def test_a_job_that_becomes_valid_is_no_longer_listed_as_failed():
    sweep = ["-m", *LINEAR, "data.people=null,people.txt", "out=runs"]
    assert main(*sweep) == 1
    people = read(jobs()["folder"][0], "predictions.csv")["person"]
    Path("people.txt").write_text("\n".join(people[:24]))
    assert main(*sweep) == 0
    assert {path.name.partition("-")[0] for path in Path("runs").iterdir()} == {"linear"}


@pytest.mark.all_cores
def test_networks_share_a_queue_and_end_as_they_do_alone(monkeypatch):
    queues = calls(monkeypatch, engine.cpu, "run")
    assert main("-m", *NETWORK, "train.lr=0.01,1e30,0.001") == 1
    assert len(queues[0][0]) == 6
    assert list(jobs()["status"]) == ["finished", "failed", "finished"]
    assert "diverged" in jobs()["error"][1]
    alone = run(*NETWORK, "train.lr=0.001", "out=alone")
    assert read(jobs()["folder"][2], "predictions.csv").equals(read(alone, "predictions.csv"))


def test_jobs_that_differ_in_an_ignored_setting_are_one_run(capsys):
    assert main("-m", *LINEAR, "train.lr=0.1,0.2") == 0
    assert "Job 1 (train.lr=0.2) is the same run as job 0." in capsys.readouterr().out
    assert jobs()["folder"].nunique() == 1


def test_swept_options_may_have_keys_that_the_default_lacks(capsys):
    assert (
        main("-m", *SMALL, "model=linear,demographics,majority", "model.penalties=[1]", "dry_run=true") == 1
    )
    shown = capsys.readouterr()
    assert "2 to run, 0 finished earlier, 1 not valid" in shown.out
    assert "Job 2 (model=majority) is not valid: There is no setting model.penalties" in shown.err


def test_a_sweep_with_no_valid_job_writes_nothing():
    assert main("-m", *LINEAR, "cv.folds=98,99") == 1
    assert not Path("outputs").exists()


def test_optuna_maximises_survives_failures_and_marks_its_winner(monkeypatch, capsys):
    search = ["-m", *LINEAR, "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1"]
    search.append("connectivity=partial,log,pearson")
    fit = Linear.fit
    failing = iter([True])
    monkeypatch.setattr(
        Linear, "fit", lambda self, *given: 1 / (not next(failing, False)) and fit(self, *given)
    )
    assert main(*search) == 1
    finished = jobs().query("status == 'finished'")["folder"]
    scores = {score(folder, "auc") for folder in finished}
    best = yaml.safe_load((last_sweep() / "optimization_results.yaml").read_text())
    assert len(scores) == 2
    assert (best["selected"], best["best_value"]) == (True, pytest.approx(max(scores)))
    assert read(last_sweep(), "comparison.csv")["selected"].tolist() == [True, False]
    assert "'tune.connectivity=[partial,log,pearson]'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("typed", "configured", "expected"),
    [
        ("-m train.lr=1,2 seed=0,1 -cd my", [], "-m -cd my tune.train.lr=[1,2] seed=0,1"),
        ("-m model.penalties=[1,2],[3]", [], "-m tune.model.penalties=[[1,2],[3]]"),
        ("-m model=gcn,gat model.hidden=range(1,3)", [], "-m model=gcn,gat tune.model.hidden=[1,2]"),
        (
            "-m hydra/sweeper=optuna hydra.sweeper.n_trials=9 train.lr=tag(log,interval(1e-4,0.1))",
            [],
            "-m tune.train.lr=[0.0001,0.001,0.01,0.1]",
        ),
        ("-m seed=1", ["train.lr=1,2"], "-m tune.train.lr=[1,2] seed=1 hydra.sweeper.params=null"),
        ("-m model=gcn,gat seed=0,1", [], None),
    ],
)
def test_the_command_for_nested_tuning(typed, configured, expected):
    command = tuning_command(typed.split(), configured)
    assert (command and shlex.split(command)) == (expected and ["fmri-run", *expected.split()])


def test_a_session_shares_inputs_between_labels_and_never_between_data(monkeypatch):
    changes = [
        [],
        ["data.shuffle_labels=true"],
        ["data.length=51"],
        ["confounds=[age]"],
        ["confounds=[motion]"],
    ]
    changes += [["features.segments.count=2"], ["features.segments.count=3"]]
    configs = [compose([*LINEAR, "device=cpu", "cache=cache", "out=shared", *change]) for change in changes]
    session, inputs = Session(Progress()), calls(monkeypatch, engine, "compute_inputs")
    shared = [evaluate.run(config, sweep=True, session=session) for config in configs]
    assert len(inputs) == len(changes) - 1
    for config, folder in zip(configs[1::3], shared[1::3], strict=True):
        config.out = "alone"
        assert read(folder, "predictions.csv").equals(
            read(evaluate.run(config, sweep=True), "predictions.csv")
        )


def test_memory_keeps_the_last_value_and_those_that_fit():
    memory, made = Memory(5), []
    for key in ("aa", "bbb", "aa", "c", "dd", "aa", "bbb", "too large", "too large", "e", "too large"):
        assert memory.get(key, lambda key=key: made.append(key) or key, len) == key
    assert made == ["aa", "bbb", "c", "dd", "bbb", "too large", "e", "too large"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the work is done at once")
@pytest.mark.all_cores
def test_background_work_does_not_hold_up_its_caller():
    script = """
import os
from fmri_cli.core.parallel import Background
background, (out, into) = Background(), os.pipe()
background.start(lambda: print(os.read(out, 4).decode()))
os.write(into, b"late")
background.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60, env=os.environ) == b"late\n"
