"""Metrics against scikit-learn, and intervals against their formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk

from fmri_cli.evaluation.metrics import METRICS, Uncertainty, by_group, summarise
from fmri_cli.evaluation.metrics import Tested as Rows
from fmri_cli.evaluation.predictions import by_level
from fmri_cli.evaluation.splits import Split

TWO, THREE = ("control", "autism"), ("a", "b", "c")


def predictions_of(classes=TWO, size=120, seed=0, folds=5):
    random = np.random.default_rng(seed)
    labels = random.integers(len(classes), size=size)
    votes = random.integers(1, 6, (size, len(classes))) + 2 * np.eye(len(classes))[labels]  # many ties
    table = pd.DataFrame(votes / votes.sum(1, keepdims=True), columns=[f"p_{name}" for name in classes])
    people = np.arange(size)
    return table.assign(
        person=people, site=people % 6, repeat=0, fold=people % folds, label=np.array(classes)[labels]
    )


def measure(table, classes, weights=None):
    return Rows.of(table, classes).measure(weights)


def values(table, classes=TWO, weights=None):
    return dict(zip(METRICS, measure(table, classes, weights)[0], strict=True))


@pytest.mark.parametrize("classes", [TWO, THREE])
def test_metrics_match_scikit_learn(classes):
    table, weights = predictions_of(classes), np.random.default_rng(1).integers(0, 4, 120)
    truth, scores = table["label"].map(classes.index), table.filter(like="p_").to_numpy()
    pair, options = (truth, scores.argmax(1)), {"sample_weight": weights}
    averaged = options | {"average": "binary" if classes == TWO else "macro"}
    matrices = sk.multilabel_confusion_matrix(*pair, **options)[len(classes) == 2 :]
    expected = {
        "accuracy": sk.accuracy_score(*pair, **options),
        "balanced_accuracy": sk.balanced_accuracy_score(*pair, **options),
        "sensitivity": sk.recall_score(*pair, **averaged),
        "specificity": np.mean(matrices[:, 0, 0] / matrices[:, 0].sum(1)),
        "precision": sk.precision_score(*pair, **averaged),
        "f1": sk.f1_score(*pair, **averaged),
        "auc_pooled": sk.roc_auc_score(
            truth, scores[:, 1] if classes == TWO else scores, multi_class="ovr", **options
        ),
    }
    found = values(table, classes, weights[None].astype(float))
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_the_gnn_lstm_papers_confusion_matrix():
    hit, miss, false_alarm, rejection = 11, 7, 2, 26
    p = np.repeat([0.9, 0.1, 0.9, 0.1], [hit, miss, false_alarm, rejection])
    table = predictions_of(size=46).assign(
        label=["autism"] * 18 + ["control"] * 28, p_autism=p, p_control=1 - p
    )
    found = [values(table)[name] for name in ("accuracy", "sensitivity", "precision", "f1")]
    assert found == pytest.approx([0.8044, 0.6111, 0.8462, 0.7097], abs=1e-4)


def test_auc_weighs_folds_by_their_pairs_and_skips_those_with_one_class():
    table = predictions_of()
    table.loc[table["fold"] == 0, "label"] = "control"
    folds = [fold for number, fold in table.groupby("fold") if number]
    aucs = [sk.roc_auc_score(fold["label"] == "autism", fold["p_autism"]) for fold in folds]
    pairs = [fold["label"].value_counts().prod() for fold in folds]
    assert values(table)["auc"] == pytest.approx(np.average(aucs, weights=pairs))
    first = by_group(table, TWO, ["fold"]).iloc[0]
    assert first[["auc", "auc_pooled", "sensitivity", "balanced_accuracy"]].isna().all()
    assert first["specificity"] == first["accuracy"]
    assert summarise(table, TWO, Uncertainty("fold", 0.25)).notna().all(axis=None)


def test_metrics_are_averaged_over_repeats_and_predictions_are_not():
    first, second = predictions_of(seed=0), predictions_of(seed=1).assign(repeat=1)
    expected = (measure(first, TWO) + measure(second, TWO)) / 2
    np.testing.assert_allclose(measure(pd.concat([first, second]), TWO), expected)


def test_a_persons_probability_is_the_mean_of_their_scans():
    scans = predictions_of(size=3).assign(
        person="a", fold=0, p_autism=[0.9, 0.4, 0.4], p_control=[0.1, 0.6, 0.6]
    )
    (person,) = by_level(scans.assign(scan=["1", "2", "3"]), TWO, "mean")["person"].itertuples()
    assert (person.predicted, person.p_autism) == ("autism", pytest.approx(17 / 30))


def test_kfold_intervals_are_the_corrected_resampled_t():
    table = predictions_of(size=1000, folds=10)
    accuracy = by_group(table, TWO, ["fold"])["accuracy"]
    expected = stats.t.interval(0.95, 9, accuracy.mean(), np.sqrt((1 / 10 + 1 / 9) * accuracy.var()))
    assert tuple(summarise(table, TWO, Uncertainty("fold", 1 / 9)).loc[0, ["low", "high"]]) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("folds", [2, 3, 9])
def test_a_few_folds_that_agree_leave_twice_the_variance_of_their_people(folds):
    one = predictions_of(size=60, folds=1)
    table = pd.concat([one.assign(fold=fold, person=one["person"] + 60 * fold) for fold in range(folds)])
    found = summarise(table, TWO, Uncertainty("fold", 1 / (folds - 1)))
    assert (found["low"] < found["value"] - 0.02).all()
    _, value, low, _ = found.iloc[0]
    assert value - low == pytest.approx(1.96 * np.sqrt(2 * value * (1 - value) / len(table)), rel=0.06)


def test_resampling_people_gives_the_binomial_interval():
    row = summarise(predictions_of(size=600, folds=1), TWO, Uncertainty("person", 0.25)).iloc[0]
    expected = np.array(stats.binom.interval(0.95, 600, row["value"])) / 600
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected), abs=0.005)


def test_resampling_sites_sees_that_sites_differ():
    table = predictions_of(size=600, folds=6)
    table.loc[table["site"] < 3, ["p_control", "p_autism"]] = table[["p_autism", "p_control"]].to_numpy()[
        table["site"] < 3
    ]
    by_site, by_person = (
        summarise(table, TWO, Uncertainty(unit, 0.2)).iloc[0] for unit in ("site", "person")
    )
    assert by_site["high"] - by_site["low"] > 3 * (by_person["high"] - by_person["low"])


def test_sites_that_happen_to_agree_do_not_narrow_the_interval():
    one = predictions_of(size=40, folds=1)
    table = pd.concat(
        [one.assign(site=site, fold=site, person=one["person"] + 40 * site) for site in range(3)]
    )
    by_site, by_person = (summarise(table, TWO, Uncertainty(unit, 0.5)) for unit in ("site", "person"))
    imperfect = by_person["value"] < 1
    margins = [(found["value"] - found["low"])[imperfect] for found in (by_site, by_person)]
    np.testing.assert_allclose(margins[0] / margins[1], np.sqrt(1 + 3 * 0.5), rtol=0.01)  # shared training
    assert (by_site["low"] <= by_person["low"]).all() and (by_person["low"] < by_person["value"]).all()


def test_the_kind_of_interval_follows_from_the_splits():
    sites = pd.Series({"a": 1, "b": 1, "c": 2, "d": 2})

    def unit(*tests):
        splits = [
            Split(0, fold, tuple(set("abcd") - set(test)), (), tuple(test)) for fold, test in enumerate(tests)
        ]
        return Uncertainty.of(splits, sites).unit

    assert (unit("ac", "bd"), unit("ab", "cd"), unit("ab")) == ("fold", "site", "person")


def test_a_perfect_score_is_only_as_sure_as_the_people_it_counts():
    table = predictions_of(size=44).assign(fold=0, label=["autism"] * 4 + ["control"] * 40)
    table = table.assign(p_autism=[0.9] + [0.1] * 43, p_control=[0.1] + [0.9] * 43)
    found = summarise(table, TWO, Uncertainty("person", 0.25)).set_index("metric")
    assert found.loc["precision"].tolist() == [1, 0, 1]  # one person was called a patient
    assert found.loc["specificity", "low"] == pytest.approx(1 - 3 / 40, abs=0.002)
