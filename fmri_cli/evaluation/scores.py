"""The metrics' arithmetic. Everything takes weights, so that one call scores thousands of resamples.

`labels` is `(people,)`, `probabilities` is `(people, classes)` and `weights` is `(draws, people)`.
With two classes the second is the positive one; with more, each class in turn is, and the mean is taken.
A value that is undefined, such as the AUC of people of one class, is NaN.
"""

import numpy as np


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(denominator > 0, numerator / denominator, np.nan)


def mean_of_defined(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return ratio(np.nansum(values, axis), np.isfinite(values).sum(axis))


def _positives(classes: int) -> list[int]:
    return [1] if classes == 2 else list(range(classes))


def decision_scores(
    labels: np.ndarray, choices: np.ndarray, classes: int, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The metrics of these choices of a class, each `(draws,)`."""
    actual, chosen = np.eye(classes)[labels], np.eye(classes)[choices]
    hits, members, calls = weights @ (actual * chosen), weights @ actual, weights @ chosen
    total = members.sum(axis=1, keepdims=True)
    recall = ratio(hits, members)
    per_class = {
        "sensitivity": recall,
        "specificity": ratio(total - members - calls + hits, total - members),
        "precision": ratio(hits, calls),
        "f1": ratio(2 * hits, members + calls),
    }
    if classes > 2:  # never choosing a class must not raise the mean
        per_class["precision"] = np.where((calls == 0) & (members > 0), 0, per_class["precision"])
    return {
        "accuracy": ratio(hits.sum(axis=1), total[:, 0]),
        "balanced_accuracy": np.where((members > 0).sum(axis=1) > 1, mean_of_defined(recall), np.nan),
        **{name: mean_of_defined(values[:, _positives(classes)]) for name, values in per_class.items()},
    }


def ordered_pairs(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, groups: np.ndarray | int = 0
) -> np.ndarray:
    """Positive-negative pairs in the right order (ties half), and all pairs: `(2, draws, positives)`.

    Only two people with the same number in `groups` make a pair.
    """
    counts, size = [], len(labels)
    for positive in _positives(probabilities.shape[1]):
        keys = groups * size + np.unique(probabilities[:, positive], return_inverse=True)[1]
        order = np.argsort(keys)
        ours, others = order[labels[order] == positive], order[labels[order] != positive]
        own = weights.T[ours]
        lower = np.zeros((len(others) + 1, len(weights)), np.result_type(weights, np.float32))
        np.cumsum(weights.T[others], axis=0, out=lower[1:])  # the weight of the first so many negatives
        first = keys[ours] // size * size
        ends = np.searchsorted(keys[others], [first, keys[ours], keys[ours] + 1, first + size])
        before, beaten, tied, all_ = (np.einsum("pd,pd->d", own, lower[end]) for end in ends)
        counts.append([(beaten + tied) / 2 - before, all_ - before])
    return np.moveaxis(np.array(counts), 0, -1)


def auc(pairs: np.ndarray) -> np.ndarray:
    """The AUC of `ordered_pairs`, or of their sum over folds, `(draws,)`."""
    return mean_of_defined(ratio(pairs[0], pairs[1]))
