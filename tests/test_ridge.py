"""The ridge of large cohorts, and calibration, against scikit-learn and scipy."""

import numpy as np
import pytest
import torch
from scipy import optimize, special
from sklearn.linear_model import Ridge as Oracle

from fmri_cli.models import lanczos
from fmri_cli.models.calibration import calibrate
from fmri_cli.models.ridge import Ridge
from tests.helpers import read, run, score

PENALTIES = [0.001, 0.01, 0.1, 1.0, 10.0]


def cohort(features, classes, effect=0.3):
    random = np.random.default_rng(features)
    labels = random.integers(classes, size=300)
    rows = random.normal(size=(300, features)) * random.lognormal(size=features)
    rows += effect * random.normal(size=(classes, features))[labels]
    return rows - rows.mean(0), np.eye(classes)[labels]


@pytest.mark.parametrize(("features", "classes"), [(5, 2), (120, 3), (900, 2)])
def test_lanczos_matches_scikit_learn_at_the_best_penalty(features, classes, device):
    rows, targets = cohort(features, classes)
    gram, wanted = torch.tensor(rows @ rows.T, device=device).float(), torch.tensor(targets, device=device)
    duals, held_out, intercepts = (t.cpu().numpy() for t in lanczos.ridge_path(gram, wanted, PENALTIES))
    folds, expected = lanczos.inner_folds(wanted).cpu().numpy(), np.empty_like(held_out)
    models = [Oracle(penalty * (rows**2).sum(1).mean()) for penalty in PENALTIES]
    for fold in (folds == number for number in range(lanczos.FOLDS)):
        np.testing.assert_allclose(intercepts[fold][0], targets[~fold].mean(0), atol=1e-6)
        for index, model in enumerate(models):
            expected[index, fold] = model.fit(rows[~fold], targets[~fold]).predict(rows[fold])
    best, ours = (((found - targets) ** 2).sum((1, 2)).argmin() for found in (expected, held_out))
    assert ours == best
    np.testing.assert_allclose(held_out[best], expected[best], atol=5e-3)
    fitted = rows @ rows.T @ duals[best] + targets.mean(0)
    np.testing.assert_allclose(fitted, models[best].fit(rows, targets).predict(rows), atol=5e-3)


def test_identical_people_give_the_class_shares(monkeypatch):
    monkeypatch.setattr("fmri_cli.models.ridge.EXACT_UP_TO", 10)
    targets = torch.eye(2).double()[(torch.arange(200) < 50).long()]
    ridge = Ridge.of_gram(torch.full((200, 200), 0.3), targets, PENALTIES)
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
