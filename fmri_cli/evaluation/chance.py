"""A permutation test against chance, on saved predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fmri_cli.evaluation.metrics import Tested
from fmri_cli.evaluation.shuffling import within_sites

_CELLS_AT_ONCE = 2_000_000
# In cross-validation, each of two people helps to predict the other, so their agreement counts twice.
# That can double the variance of a score on random labels, which permuting saved predictions cannot show.
_WIDENING = np.sqrt(2)


def permutation_test(tested: Sequence[Sequence[Tested]], metric: str, permutations: int) -> list[float]:
    """One-sided p-values for some models, each with its seeds. All have the same rows, in the same order.

    The tested people's labels are permuted within each site, alike in every repeat. Nothing is refitted.
    """
    first = tested[0][0]
    rows, classes = first.person, first.probabilities.shape[1]
    people = np.unique(rows, return_index=True)[1]
    labels, sites = first.labels[people], first.site[people]
    every_label = [[_with_every_label(one) for one in seeds] for seeds in tested]

    random, nulls = np.random.default_rng(0), []
    step = max(1, _CELLS_AT_ONCE // (len(rows) * classes))
    for start in range(0, permutations, step):
        drawn = within_sites(labels, sites, min(step, permutations - start), random)
        weights = np.hstack([drawn[:, rows] == label for label in range(classes)]).astype(float, order="F")
        nulls.append(
            [np.mean([one.measure(weights, [metric]) for one in seeds], 0)[:, 0] for seeds in every_label]
        )

    one_test_set = not first.fold.any() and len(rows) == len(people) * (first.repeat.max() + 1)
    found = []
    for seeds, null in zip(tested, np.hstack(nulls), strict=True):
        if not one_test_set and np.isfinite(null).any():
            null = np.nanmean(null) + _WIDENING * (null - np.nanmean(null))
        found.append(share_reaching(null, float(np.mean([one.measure(None, [metric]) for one in seeds]))))
    return found


def share_reaching(null: np.ndarray, value: float) -> float:
    """The true labels are one of the permutations, so this is never 0. Undefined scores count against it."""
    return float((1 + np.sum(~(null < value - 1e-9))) / (1 + len(null)))


def _with_every_label(tested: Tested) -> Tested:
    """Each row once for each class. Weights of 0 and 1 then pick its label."""
    classes, rows = tested.probabilities.shape[1], len(tested.labels)
    return replace(tested.take(np.tile(np.arange(rows), classes)), labels=np.repeat(np.arange(classes), rows))
