"""ComBat with parametric empirical Bayes (Johnson, Li and Rabinovic 2007), fitted on the training people.

Scans of a site with fewer than two training people, such as one never seen, are left as they are.
So are connections that do not vary.
"""

import torch
from torch import Tensor

from fmri_cli.features import covariates
from fmri_cli.features.confounds import by_window, least_squares
from fmri_cli.features.scans import Batch, TrainingScans

_MAX_ITERATIONS = 200


def fit(train: TrainingScans, name: str, windowed: bool) -> Batch:
    sites, state = covariates.fit(train, "batch"), covariates.fit(train, "preserved")
    member = covariates.memberships(train.take("batch"), sites["codes"])
    design = torch.cat([member, covariates.encode(train.take("preserved"), state)], dim=1)
    coefficients = least_squares(train, name, design, windowed)
    site_means, slopes = coefficients.tensor_split([member.shape[1]])

    def squared_residuals(values: Tensor, at: Tensor) -> Tensor:
        residuals = by_window(values, windowed) - (design[at] @ coefficients).unsqueeze(1)
        return (member[at] * train.weights[at, None]).T @ residuals.square().mean(1)

    squares = torch.as_tensor(sum(train.map(name, squared_residuals)))  # (sites, connections)
    mean, variance = sites["shares"] @ site_means, squares.sum(0)
    varies = variance > 1e-12 * site_means.square().amax(0)
    deviation = variance[varies].sqrt()
    shift, gain = torch.zeros_like(site_means), torch.ones_like(site_means)
    for site, people in enumerate((sites["shares"] * (train.people.max() + 1)).tolist()):
        if people > 1.5 and len(deviation) > 1:
            location = (site_means[site] - mean)[varies] / deviation
            spread = (squares[site] / variance)[varies] / sites["shares"][site] * people / (people - 1)
            location, spread = _shrink(location, torch.where(spread > 1e-12, spread, 1), people)
            shift[site, varies], gain[site, varies] = location * deviation, spread.rsqrt()
    fitted = {"centre": mean, "slopes": slopes, "shift": shift, "gain_change": gain - 1}
    return state | {"sites": sites["codes"]} | {key: values.float() for key, values in fitted.items()}


def _shrink(location: Tensor, spread: Tensor, people: float) -> tuple[Tensor, Tensor]:
    """Pull one site's standardised means and variances towards what its other connections show."""
    prior_mean, prior_variance = location.mean(), location.var()
    mean, variance = spread.mean(), spread.var().clamp_min(1e-12)
    shape, scale = 2 + mean**2 / variance, mean + mean**3 / variance  # of the inverse gamma prior
    shrunk, shrunk_spread = location, spread
    for _ in range(_MAX_ITERATIONS):
        before = shrunk_spread
        weight = prior_variance * people
        shrunk = (weight * location + before * prior_mean) / (weight + before)
        squares = (people - 1) * spread + people * (location - shrunk).square()
        shrunk_spread = (squares / 2 + scale) / (people / 2 + shape - 1)
        if (shrunk_spread / before - 1).abs().max() < 1e-7:
            break
    return shrunk, shrunk_spread


def harmonise(values: Tensor, batch: Tensor, preserved: Tensor, state: Batch, windowed: bool) -> Tensor:
    member = covariates.memberships(batch, state["sites"]).float()
    expected = state["centre"] + covariates.encode(preserved, state).float() @ state["slopes"]
    shifted = by_window(values, windowed) - (member @ state["shift"]).unsqueeze(1)
    rescaling = (shifted - expected.unsqueeze(1)) * (member @ state["gain_change"]).unsqueeze(1)
    return (shifted + rescaling).view_as(values)
