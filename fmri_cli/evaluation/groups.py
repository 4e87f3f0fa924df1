"""Differences between the classes in something measured per person, and brain states to measure."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fmri_cli.evaluation.scores import ratio
from fmri_cli.evaluation.shuffling import within_sites

PERMUTATIONS = 999
_COMPONENTS = 64


@dataclass(frozen=True)
class Groups:
    values: np.ndarray  # (classes, items)
    p_values: np.ndarray  # (classes - 1, items) against the first class, corrected for all of them

    @property
    def differences(self) -> np.ndarray:
        return self.values[1:] - self.values[0]


def by_person(rows: pd.DataFrame, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Each person's first row, and the mean of their `values`."""
    means = pd.DataFrame(values).groupby(rows["person"].to_numpy(), sort=False).mean()
    return rows.drop_duplicates("person"), means.to_numpy()


def compare_groups(
    values: np.ndarray,
    labels: np.ndarray,
    sites: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray] = lambda means: means,
) -> Groups:
    """A `statistic` of each class's mean of `values` `(people, items)`, with a permutation test.

    Labels are permuted within sites. Each difference is standardised, and compared with the largest one
    of each permutation, which holds the chance of any false finding at the level (Westfall and Young 1993).
    """
    draws = np.vstack([labels, within_sites(labels, sites, PERMUTATIONS, np.random.default_rng(0))])
    members = (draws == np.unique(labels)[:, None, None]).astype(np.float32)
    groups = statistic((members / members.sum(-1, keepdims=True)) @ values.astype(np.float32))
    differences = np.nan_to_num(groups[1:] - groups[0])  # (classes - 1, draws, items)
    differences -= differences.mean(axis=1, keepdims=True)
    sizes = np.abs(differences) / np.maximum(differences.std(axis=1, keepdims=True), 1e-6)
    largest = np.sort(sizes.max(axis=(0, 2)))
    # Rounding must not break the tie with a permutation that changed nothing.
    smaller = np.searchsorted(largest, sizes[:, 0] * (1 - 1e-4) - 1e-6)
    return Groups(groups[:, 0], 1 - smaller / len(largest))


def cluster_states(windows: np.ndarray, states: int) -> np.ndarray:
    """k-means on `(scans, windows, values)`. Each window's state, numbered from the commonest.

    Only a window's direction from the mean counts, or a few extreme scans would each get a state.
    """
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    points = windows.reshape(-1, windows.shape[-1])
    if min(points.shape) > _COMPONENTS:
        points = PCA(_COMPONENTS, svd_solver="randomized", random_state=0).fit_transform(points)
    points = points - points.mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-30)
    found = KMeans(states, n_init=10, random_state=0).fit_predict(points)
    ranks = np.argsort(np.argsort(-np.bincount(found, minlength=states), kind="stable"))
    return ranks[found].reshape(windows.shape[:2])


def transition_counts(paths: np.ndarray, states: int) -> np.ndarray:
    """From `(scans, windows)` to each scan's steps from state to state, `(scans, states * states)`."""
    return np.eye(states * states)[paths[:, :-1] * states + paths[:, 1:]].sum(axis=1)


def transition_probabilities(counts: np.ndarray) -> np.ndarray:
    """For `(..., states * states)`. NaN for a state that is never left."""
    square = counts.reshape(*counts.shape[:-1], round(counts.shape[-1] ** 0.5), -1)
    return ratio(square, square.sum(axis=-1, keepdims=True)).reshape(counts.shape)


def alignment(states: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The rotation and scaling `(d, d)` that brings centred `states` `(..., d)` closest to `target`."""
    ours, theirs = (values.reshape(-1, values.shape[-1]) for values in (states, target))
    left, _, right = np.linalg.svd(ours.T @ theirs)
    return left @ right * (np.linalg.norm(theirs) / np.linalg.norm(ours).clip(1e-30))
