"""A newcomer's wrong guess is answered with the right command."""

import shlex
from pathlib import Path

import pytest

import fmri_cli
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from tests.helpers import SMALL
from tests.sweeping import main


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("inspect", "Write action=inspect."),
        ("--model linear", "as in model=linear."),
        ("--train.epochs=3", "as in train.epochs=3."),
        ("model = linear", "no space around ="),
        ("confounds=[age, sex]", "Cannot read `confounds=[age,`"),
        ("cv=5", "write cv.folds=5."),
        ("harmonize=true", "Choose from combat, none."),
        ("data=my/people.csv", "data=table data.path=my/people.csv"),
        ("model=mine", "add -cd"),
        ("model=linear,svm", "Add -m for a run with each."),
        ("confounds=age,sex", "'confounds=[age,sex]'"),
        ("epoch=5", "Did you mean train.epochs?"),
        ("model.learning_rate=1", "Did you mean train.lr?"),
        ("harmonise=combat", "Did you mean harmonize?"),
        ("data.path=people.csv", "data=table."),
        ("runs=outputs", "It comes with action=compare."),
        ("cv=site cv.folds=5", "It comes with cv=kfold."),
        ("action=compare run=outputs", "Did you mean runs?"),
        ("baselines=none", "'baselines=[]'"),
        ("banana=1", "Add `--cfg job`"),
    ],
)
def test_a_wrong_guess_gets_one_line_with_the_way_on(typed, hint, capsys):
    assert main(*shlex.split(typed)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert hint in line
    assert not Path("outputs").exists()


def test_the_version_is_ours(capsys):
    assert main("--version") == 0
    assert capsys.readouterr().out == f"fmri-run {fmri_cli.__version__}\n"


def test_python_gets_the_same_hints():
    with pytest.raises(fmri_cli.UserError, match=r"Did you mean cv\.folds"):
        fmri_cli.run(folds=5)


@pytest.mark.parametrize("scheme", ["cv.folds=3", "cv=holdout"])
def test_the_terminal_gives_the_answer_of_the_report(scheme, capsys, monkeypatch):
    pages = []
    monkeypatch.setattr("fmri_cli.reporting.report.details", lambda *_: [])
    monkeypatch.setattr("fmri_cli.reporting.report.write_page", lambda *parts: pages.append(parts))
    monkeypatch.setattr("fmri_cli.reporting.figures.write_figures", lambda *_: None)
    fmri_cli.run(*SMALL, "model=linear", scheme)
    assert capsys.readouterr().out.splitlines()[-2] == pages[0][2]
    assert "majority (" in pages[0][2]


def test_python_explains_what_only_the_command_does():
    for keys, hint in (
        ({"cv": 5}, "cv.folds=5"),
        ({"dry_run": True}, "command"),
        ({"config_dir": "x"}, "folder"),
    ):
        with pytest.raises(fmri_cli.UserError, match=hint):
            fmri_cli.run(**keys)


def test_a_model_key_that_another_makes_meaningless_is_reported():
    def ignored(*keys):
        return Experiment.of(compose(["baselines=[]", *keys])).ignored

    assert ignored("model.pool=none", "model.keep=0.5") == ("model.keep",)
    assert ignored("model.pool=none") == ignored("model.keep=0.5") == ()
