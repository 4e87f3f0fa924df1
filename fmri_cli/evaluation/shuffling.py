"""Permuting labels between the people of each site, so that knowing the site is still worth as much."""

import numpy as np
import pandas as pd


def within_sites(
    labels: np.ndarray, sites: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """`(count, people)`."""
    drawn = np.tile(labels, (count, 1))
    for rows in pd.Series(sites).groupby(sites).indices.values():
        drawn[:, rows] = random.permuted(drawn[:, rows], axis=1)
    return drawn
