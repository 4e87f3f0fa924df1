"""Paired tests against their formulas and SciPy, and on the cases that break them."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks.compare import SIGNAL, Design, against_chance, simulate
from fmri_cli.evaluation.chance import permutation_test
from fmri_cli.evaluation.metrics import WITHIN_SITE, Uncertainty, by_group
from fmri_cli.evaluation.metrics import Tested as Rows
from fmri_cli.evaluation.paired import Score, adjust, difference
from tests.test_metrics import TWO, predictions_of

UNITS = ["fold", "person", "site"]


def with_scores(table, p):
    return table.assign(p_autism=p, p_control=1 - p)


def noisy(table, spread, seed):
    signal = (table["label"] == "autism") + np.random.default_rng(seed).normal(-0.5, spread, len(table))
    return with_scores(table, 1 / (1 + np.exp(-signal)))


def gap(first, second, unit="fold", test="t", metric="auc"):
    return difference(*(Score(t, TWO, Uncertainty(unit, 1 / 9), metric) for t in (first, second)), test)


def test_folds_are_compared_by_the_corrected_t_or_by_wilcoxon():
    table = predictions_of(size=400, folds=10)
    first, second = noisy(table, 0.8, 1), noisy(table, 1.2, 2)
    gaps = by_group(first, TWO, ["fold"])["accuracy"] - by_group(second, TWO, ["fold"])["accuracy"]
    error = np.sqrt((1 / 10 + 1 / 9) * gaps.var())
    expected = (
        gaps.mean(),
        *stats.t.interval(0.95, 9, gaps.mean(), error),
        2 * stats.t.sf(gaps.mean() / error, 9),
    )
    assert astuple(gap(first, second, metric="accuracy"))[:4] == pytest.approx(expected)
    gaps = by_group(first, TWO, ["fold"])["auc"] - by_group(second, TWO, ["fold"])["auc"]
    assert gap(first, second, test="wilcoxon").p == pytest.approx(stats.wilcoxon(gaps).pvalue)


def test_one_test_set_is_compared_person_by_person():
    table = predictions_of(size=500, folds=1)
    first, second = noisy(table, 0.8, 1), noisy(table, 1.0, 2)
    right = [1.0 * ((t["p_autism"] > 0.5) == (t["label"] == "autism")) for t in (first, second)]
    found = gap(first, second, "person", metric="accuracy")
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(*right).confidence_interval(), abs=0.004)


@pytest.mark.parametrize("test", ["t", "wilcoxon"])
@pytest.mark.parametrize("unit", UNITS)
def test_identical_models_a_constant_gap_and_an_undefined_metric(unit, test):
    table = predictions_of(size=240, folds=6 if unit != "person" else 1)
    perfect, guess = with_scores(table, 1.0 * (table["label"] == "autism")), with_scores(table, 0.4)
    assert astuple(gap(table, table, unit, test))[:4] == (0, 0, 0, 1)
    lost = gap(guess, perfect, unit, test)
    assert lost.low < lost.value == -0.5 < lost.high < 0 < lost.p < 0.05
    assert astuple(gap(guess, perfect, unit, test, "precision"))[:4] == (0, -1, 1, 1)


def test_two_folds_with_the_same_gap_prove_no_more_than_their_people():
    one = predictions_of(size=50, folds=1)
    first, second = (
        pd.concat([part, part.assign(fold=1, person=part["person"] + 50)])
        for part in (noisy(one, 0.8, 1), noisy(one, 1.0, 2))
    )
    by_folds, by_people = (gap(first, second, unit) for unit in ("fold", "person"))
    assert by_folds.value != 0 and by_folds.low < by_people.low and by_folds.p > by_people.p


def test_intervals_over_two_folds_cover_the_true_score():
    rejected, covered, _ = simulate(Design.of(140, "cv=kfold", "cv.folds=2"), 0, 100)
    assert rejected <= 0.05 and covered >= 0.95


def test_adjusted_p_values():
    p = [0.01, 0.04, 0.03, 0.5]
    assert adjust(p) == pytest.approx([0.04, 0.09, 0.09, 0.5])
    assert adjust(p, "fdr") == pytest.approx([0.04, 0.16 / 3, 0.16 / 3, 0.5])
    assert list(adjust(p, "none")) == p and len(adjust([], "fdr")) == 0


def test_knowing_the_site_beats_neither_chance_nor_a_half_within_sites():
    table = predictions_of(size=300)
    share = np.linspace(0.1, 0.9, 6)[table["site"]]
    table["label"] = np.where(np.random.default_rng(0).random(300) < share, "autism", "control")
    by_site, good = Rows.of(with_scores(table, share), TWO), noisy(table, 0.7, 1)
    auc, within = by_site.measure(None, ["auc", WITHIN_SITE])[0]
    assert auc > 0.7 and within == 0.5
    p = permutation_test([[by_site], [Rows.of(good, TWO)]], "auc", 199)
    assert p[0] > 0.2 and p[1] == 1 / 200
    cells = [cell for _, cell in good.groupby(["site", "fold"]) if cell["label"].nunique() == 2]
    aucs = [roc_auc_score(cell["label"] == "autism", cell["p_autism"]) for cell in cells]
    expected = np.average(aucs, weights=[cell["label"].value_counts().prod() for cell in cells])
    assert Rows.of(good, TWO).measure(None, [WITHIN_SITE]).item() == pytest.approx(expected)


def test_equally_good_models_are_rarely_told_apart():
    design = Design.of(140, "cv=kfold")
    rejected, covered, auc = simulate(design, SIGNAL, 200)
    assert rejected <= 0.08 and covered >= 0.9 and 0.65 < auc < 0.75
    assert against_chance(design, 100) <= 0.08
