"""How far the folds' maps of importance agree."""

from collections.abc import Mapping

import numpy as np
import pandas as pd


def across_folds(maps: np.ndarray, people: np.ndarray, top: int) -> tuple[pd.DataFrame, Mapping[str, float]]:
    """From one map per fold, `(folds, items)`: each item's mean and stability, and the whole map's."""
    mean = np.average(maps, axis=0, weights=people)
    leading = np.zeros(maps.shape)
    np.put_along_axis(leading, np.argsort(-np.abs(maps), axis=1)[:, :top], 1, axis=1)
    table = pd.DataFrame(
        {
            "importance": mean,
            "sd": pd.DataFrame(maps).std(),
            "same_sign": (np.sign(maps) == np.sign(mean)).mean(axis=0),
            "in_top": leading.mean(axis=0),
        }
    )
    pairs = np.triu_indices(len(maps), 1)
    centred = maps - maps.mean(axis=1, keepdims=True)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
    whole = {
        "folds": len(maps),
        "correlation": pd.Series((unit @ unit.T)[pairs]).mean(),
        "top": top,
        "top_shared": pd.Series((leading @ leading.T)[pairs]).mean() / top,
        "top_shared_by_chance": top / maps.shape[1],
    }
    return table, whole
