"""Making the classes equally large."""

from typing import Literal

import numpy as np

Balance = Literal["none", "up", "down"]


def balanced(labels: np.ndarray, balance: Balance, random: np.random.Generator) -> np.ndarray:
    """Sorted positions in `labels`: `up` repeats random members of small classes, `down` thins the large."""
    if balance == "none":
        return np.arange(len(labels))
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    if balance == "down":
        chosen = [random.choice(rows, min(map(len, members)), replace=False) for rows in members]
    else:
        chosen = members + [random.choice(rows, max(map(len, members)) - len(rows)) for rows in members]
    return np.sort(np.concatenate(chosen))
