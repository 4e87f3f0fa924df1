"""Denoising region series with nilearn. Imported only when the cache lacks them."""

from pathlib import Path
from typing import Any

import numpy as np
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds, load_confounds_strategy

from fmri_cli.data.bids_fmriprep import Denoising
from fmri_cli.data.series import DamagedFile

_LEAST_FREEDOM = 5
_AT_ONCE = {"butterworth__copy": True}  # or nilearn filters column by column
# nilearn's censoring is not used: `Denoising.kept` decides, for every strategy.
_NO_CENSORING = {"scrub": 0, "fd_threshold": 1e9, "std_dvars_threshold": 1e9}


def clean(raw: np.ndarray, image: Path, kept: np.ndarray, tr: float, how: Denoising) -> np.ndarray:
    """`(kept frames, regions)`. Confounds are filtered like the series (Lindquist et al. 2019)."""
    confounds = _confounds(image, how, len(raw))
    nyquist = 0.5 / tr
    low_pass = how.low_pass if how.low_pass and how.low_pass < nyquist else None
    band = (low_pass or nyquist) - (how.high_pass or 0)
    if (freedom := kept.sum() * band / nyquist) - confounds.shape[1] < _LEAST_FREEDOM:
        raise DamagedFile(
            f"its {kept.sum()} frames have about {max(freedom, 0):.0f} degrees of freedom in the band, "
            f"too few for {confounds.shape[1]} confounds; raise data.min_minutes or data.low_pass"
        )
    both = np.hstack([raw, confounds], dtype=np.float64)
    frames = np.flatnonzero(kept)
    alive = np.ptp(both[frames], axis=0) > 0  # or rounding errors would bring a dead region to life
    # Censored frames are bridged first, or the filter would spread their artefacts to their neighbours.
    span = np.arange(frames[0], frames[-1] + 1)
    both = np.column_stack([np.interp(span, frames, column) for column in both[frames].T])
    if filtered := bool(low_pass or how.high_pass):
        try:
            both = signal.clean(
                both, standardize=None, low_pass=low_pass, high_pass=how.high_pass, t_r=tr, **_AT_ONCE
            )
        except ValueError:
            raise DamagedFile(f"its {len(span)} frames are too few to filter") from None
    both, regions = both[kept[span]] * alive, raw.shape[1]
    regressors = both[:, regions:][:, alive[regions:]]
    cleaned: np.ndarray = signal.clean(
        both[:, :regions] - both[:, :regions].mean(axis=0),
        confounds=regressors if regressors.size else None,
        detrend=not filtered,  # filtering starts with that
        standardize=None,
        filter=False,
    )
    return cleaned


def _confounds(image: Path, how: Denoising, frames: int) -> np.ndarray:
    options: dict[str, Any] = {"global_signal": "basic"} if how.global_signal else {}
    if how.strategy == "scrubbing":
        options |= _NO_CENSORING
    elif how.strategy == "compcor":
        options["n_compcor"] = how.components
    try:
        if how.strategy != "none":
            table, _ = load_confounds_strategy(str(image), how.strategy, **options)
        elif how.global_signal:
            table, _ = load_confounds(str(image), ("global_signal",), **options)
        else:
            return np.empty((frames, 0))
    except (ValueError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise DamagedFile(f"its confounds do not serve data.strategy={how.strategy} ({cause})") from None
    if how.high_pass:  # the filter does the cosines' work
        table = table.loc[:, ~table.columns.astype(str).str.startswith("cosine")]
    values: np.ndarray = table.to_numpy(float).reshape(frames, -1) if table.size else np.empty((frames, 0))
    if not np.isfinite(values).all():
        raise DamagedFile("its confounds have missing values")
    return values
