"""Saved fits under changed code. That every model passes if nothing else changed is in `test_predict.py`."""

import sys
from pathlib import Path

import pytest

from fmri_cli.actions.saved import folds_of
from fmri_cli.core.errors import UserError
from fmri_cli.features import combat, inputs, tangent
from fmri_cli.reporting.runs import load_run
from tests.applying import predicted, upgrade
from tests.helpers import SMALL, run

pytestmark = pytest.mark.usefixtures("no_figures")
LINEAR = [*SMALL, "model=linear", "cv.folds=2", "baselines=[]"]
MODEL = """
from torch import nn


class Mine(nn.Module):
    inputs = ("series", "frames")

    def __init__(self, shapes, penalties):
        super().__init__()
        self.head = nn.Linear(shapes.inputs["series"][1], shapes.classes)

    def forward(self, series, frames):
        return self.head(series.abs().sum(1) / frames[:, None])
"""


@pytest.fixture
def install(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        Path("replayed.py").write_text(source)
        sys.modules.pop("replayed", None)

    return write


def test_an_edit_is_accepted_just_if_the_answers_stay(install):
    install(MODEL)
    folder = run(*LINEAR, "train.epochs=1", "model._target_=replayed.Mine")
    expected = predicted(folder, *SMALL)["p_patient"].tolist()
    for same in (MODEL + "# a comment\n", MODEL.replace("abs().sum(1)", "square().sqrt().flip(1).sum(1)")):
        install(same)
        assert predicted(folder, *SMALL)["p_patient"].tolist() == pytest.approx(expected, abs=1e-6)
    for old, new, message in [
        ("abs()", "square()", "It gives other answers"),
        ("return", "return 1.01 *", "It gives other answers"),
        ("frames[:, None]", "series.shape[1]", "It gives other answers"),  # only for padded scans
        ("abs()", "log()", "not numbers"),
        ("abs()", "absolut()", "replayed.py, line 13"),
    ]:
        install(MODEL.replace(old, new))
        with pytest.raises(UserError, match=f"(?s)has changed since .*{message}.*accept_edits=true"):
            folds_of(load_run(folder))
    install(MODEL.replace("abs()", "square()"))
    assert predicted(folder, *SMALL, "accept_edits=true")["p_patient"].tolist() != pytest.approx(expected)
    assert len(list(Path("outputs/predict").iterdir())) == 2  # the earlier predictions are still there


def test_a_run_opens_whole_after_the_code_has_changed(monkeypatch):
    folder = run(*SMALL, "model=linear", "cv.folds=2", "harmonize=combat", "confounds=[age]", "figures=false")
    upgrade(monkeypatch)
    trained = load_run(folder)
    trained.check()
    assert all(len(trained.table(path.stem)) for path in folder.glob("*.csv"))
    assert all(folds_of(trained, name) for name in (trained.model, *trained.facts["baselines"]))
    assert set(predicted(folder, *SMALL, "data.seed=5", "shared_ids=false")["fits"]) == {2}


def test_changed_features_and_transforms_are_refused(monkeypatch):
    trained = load_run(run(*LINEAR, "connectivity=tangent", "harmonize=combat", "data.effect=1"))
    upgrade(monkeypatch)
    embed, z_score = tangent.embed, inputs.z_score
    for module, name, changed in [
        (inputs, "z_score", lambda series: z_score(series).clamp(-2, 2)),
        (tangent, "embed", lambda *given: embed(*given) * 2**0.5),
        (combat, "harmonise", lambda values, *_, **__: values),
    ]:
        with monkeypatch.context() as patch, pytest.raises(UserError, match="It gives other answers"):
            patch.setattr(module, name, changed)
            folds_of(trained)
    assert len(folds_of(trained)) == 2


def test_without_answers_only_the_same_code_is_trusted(install, monkeypatch):
    refusing = "        assert self.training or len(frames) != 2\n        return"
    install(MODEL.replace("        return", refusing))
    trained = load_run(run(*LINEAR, "train.epochs=1", "model._target_=replayed.Mine", "train.batch_size=99"))
    assert len(folds_of(trained)) == 2
    upgrade(monkeypatch)
    with pytest.raises(UserError, match="has no answers to test it by"):
        folds_of(trained)
