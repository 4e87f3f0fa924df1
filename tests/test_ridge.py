"""The ridge with corrections and on large cohorts, and calibration, against scikit-learn and scipy."""

import numpy as np
import pytest
import torch
from scipy import optimize, special
from sklearn.linear_model import Ridge as Oracle

from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.models import lanczos
from fmri_cli.models.base import Shapes
from fmri_cli.models.calibration import calibrate
from fmri_cli.models.linear import Linear
from fmri_cli.models.ridge import Problem
from tests.helpers import read, run, score

PENALTIES = [0.001, 0.01, 0.1, 1.0, 10.0]


def cohort(people, features, classes, confounds):
    """The problem, the rows without their free effects, and those effects' columns."""
    random = np.random.default_rng(features)
    labels = random.integers(classes, size=people)
    rows = random.normal(size=(people, features)) * random.lognormal(size=features)
    rows += 0.3 * random.normal(size=(classes, features))[labels]
    design = np.c_[np.ones(people), random.normal(size=(people, confounds)) + labels[:, None]]
    free = np.linalg.qr(design)[0]
    return Problem(torch.eye(classes).double()[labels], torch.tensor(free), PENALTIES), rows, design


def refitted(problem, rows, design, folds):
    """Predictions with and without the rows, when each fold is truly left out of both steps."""
    targets, free = problem.targets.numpy(), problem.free.numpy()
    unit = ((rows - free @ free.T @ rows) ** 2).sum(1).mean()
    full, without = np.empty((len(PENALTIES), *targets.shape)), np.empty(targets.shape)
    for fold in (folds == number for number in np.unique(folds)):
        effects = design @ np.linalg.pinv(design[~fold])
        left, without[fold] = rows - effects @ rows[~fold], effects[fold] @ targets[~fold]
        for index, penalty in enumerate(PENALTIES):
            model = Oracle(penalty * unit, fit_intercept=False).fit(left[~fold], targets[~fold])
            full[index, fold] = without[fold] + model.predict(left[fold])
    return full, without


def test_a_person_is_left_out_of_the_correction_too():
    problem, rows, design = cohort(30, 80, 3, confounds=2)
    _, left_out, without = problem.path(*problem.spectrum_of_gram(torch.tensor(rows @ rows.T)))
    for ours, expected in zip(
        (left_out, without), refitted(problem, rows, design, np.arange(30)), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize("removed", ["confounds", "batch"])
def test_a_confound_that_goes_with_the_label_does_not_flatten_the_probabilities(removed):
    random, rows = torch.Generator().manual_seed(0), torch.arange(200)
    labels = rows % 2
    site = torch.where(torch.rand(200, generator=random) < 0.8, labels, 1 - labels)
    site[0] = 2  # a site of one person
    edges = torch.randn(200, 3000, generator=random) + 0.15 * labels[:, None] * torch.randn(
        3000, generator=random
    )
    edges -= torch.stack([edges[site == number].mean(0) for number in range(3)])[site]
    codes = torch.stack([torch.full((200,), torch.nan), site], 1).double().unsqueeze(-1)
    model = Linear(Shapes(2, {"edges": (3000,)}), PENALTIES)
    history = model.fit(TrainingScans(ScanInputs({"edges": edges, removed: codes}), rows, rows), labels)
    assert max(history.curves["leave-one-out error"]) < 0.5  # which guessing gives
    assert model(edges=edges).softmax(1)[:, 1].std() > 0.2


@pytest.mark.parametrize(("features", "classes", "confounds"), [(5, 2, 0), (120, 3, 2), (900, 2, 0)])
def test_lanczos_matches_refitting_at_the_best_penalty(features, classes, confounds, device):
    problem, rows, design = cohort(300, features, classes, confounds)
    targets, free = problem.targets.numpy(), problem.free.numpy()
    left = rows - free @ free.T @ rows
    given = (torch.tensor(left @ left.T).float(), problem.targets, problem.free)
    path = lanczos.ridge_path(*(tensor.to(device) for tensor in given), PENALTIES)
    duals, held_out, without = (tensor.cpu().numpy() for tensor in path)
    expected, expected_without = refitted(problem, rows, design, lanczos.inner_folds(problem.targets).numpy())
    best, ours = (((found - targets) ** 2).sum((1, 2)).argmin() for found in (expected, held_out))
    assert ours == best
    np.testing.assert_allclose(without, expected_without, atol=1e-5)
    np.testing.assert_allclose(held_out[best], expected[best], atol=5e-3)
    whole = Oracle(PENALTIES[best] * (left**2).sum(1).mean(), fit_intercept=False).fit(left, targets)
    np.testing.assert_allclose(left @ left.T @ duals[best], whole.predict(left), atol=5e-3)


def test_identical_people_give_the_class_shares(monkeypatch):
    monkeypatch.setattr("fmri_cli.models.ridge.EXACT_UP_TO", 10)
    targets = torch.eye(2).double()[(torch.arange(200) < 50).long()]
    problem = Problem(targets, torch.ones(200, 1).double() / 200**0.5, PENALTIES)
    ridge = problem.solve_gram(torch.full((200, 200), 0.3))
    assert not ridge.duals.any()
    np.testing.assert_allclose(ridge.offset.softmax(0), [0.75, 0.25], atol=0.01)


@pytest.mark.parametrize("model", ["linear", "multiview"])
def test_a_large_cohorts_ridge_scores_as_the_exact_one(model, monkeypatch, no_figures):
    keys = [f"model={model}", "data.size=240", "data.effect=0.2", "cv.folds=3", "baselines=[]"]
    exact = run(*keys, "out=exact")
    for module in ("ridge", "linear"):
        monkeypatch.setattr(f"fmri_cli.models.{module}.EXACT_UP_TO", 10)
    large = run(*keys, "out=large")
    assert "held-out error" in (large / f"fits/{model}/repeat0-fold0.json").read_text()
    assert score(exact, "auc") > 0.6 and score(large, "auc") == pytest.approx(score(exact, "auc"), abs=0.02)
    first, second = (read(folder, "predictions.csv").iloc[:, -1] for folder in (exact, large))
    assert np.corrcoef(first, second)[0, 1] > 0.97


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("signal", [-1, 0, 0.3, 100])
def test_calibration_finds_scipys_optimum(classes, signal):
    random = np.random.default_rng(classes)
    targets = np.eye(classes)[random.choice(classes, 200, p=special.softmax(np.arange(classes)))]
    scores = signal * targets + random.normal(size=targets.shape)
    size = (targets @ targets.sum(0))[:, None]

    def loss(found):
        logs = special.log_softmax(found[0] * scores + found[1:], axis=1)
        return -((targets * size + 1) / (size + classes) * logs).sum()

    bounds = [(1e-3 / scores.std(ddof=1), None)] + [(None, None)] * classes
    slope, offset = calibrate(torch.tensor(scores), torch.tensor(targets))
    assert slope > 0
    best = optimize.minimize(loss, np.full(classes + 1, 0.01), bounds=bounds).fun
    assert loss(np.r_[slope, offset]) == pytest.approx(best, abs=1e-3)
