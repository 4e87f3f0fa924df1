"""Site, age, sex and motion as model inputs."""

import pandas as pd
import torch
from torch import Tensor

from fmri_cli.core.hashing import digest
from fmri_cli.features.scans import Batch, TrainingScans


def per_scan(scans: pd.DataFrame) -> Tensor:
    """`(scans, 4)` float64: a code for the site that is the same in any cohort, then age, sex and motion."""
    columns = {
        "site": scans["site"].map(lambda site: int(digest(site)[:12], 16)),
        "age": scans["age"],
        "sex": scans["sex"].map({"female": 0, "male": 1}),
        "motion": scans["motion"],
    }
    return torch.tensor(pd.DataFrame(columns).astype("float64").to_numpy())


def fit(train: TrainingScans, name: str) -> Batch:
    known = train.mean(name, lambda values: values.isfinite().double()).clamp_min(1e-12)
    mean = train.mean(name, torch.nan_to_num) / known
    deviation = (train.mean(name, lambda values: (values - mean).nan_to_num().square()) / known).sqrt()
    scale = torch.where(deviation > 1e-9, 1 / deviation, 0)
    return {"sites": train.take(name)[:, 0].unique(), "mean": mean[1:], "scale": scale[1:]}


def encode(values: Tensor, state: Batch) -> Tensor:
    """One column per training site, then z-scores. What is missing or was never seen becomes zero."""
    z_scores = ((values[:, 1:] - state["mean"]) * state["scale"]).nan_to_num()
    return torch.cat([values[:, :1] == state["sites"], z_scores], dim=1).float()
