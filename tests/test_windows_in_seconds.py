"""Windows given in seconds follow each scan's own repetition time."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.features.windows import Windows
from tests.helpers import SMALL, prepare


def timed(cohort, *trs):
    return replace(
        cohort, scans=cohort.scans.assign(tr=[trs[row % len(trs)] for row in range(len(cohort.scans))])
    )


def test_each_scan_gets_its_own_frames_whatever_is_cached(device):
    def connectivity(length, *trs):
        recipe, cohort, _, engine = prepare(*SMALL, f"features.windows.length={length}", f"device={device}")
        engine = replace(engine, cache=Cache(Path("cache"), 1e9, Progress()))
        return engine.inputs(recipe, timed(cohort, *trs)).tensors["connectivity"]

    twenty, forty = connectivity(20, 1), connectivity(40, 1)
    assert not torch.allclose(twenty, forty, atol=0.05)
    for trs, (even, odd) in {(2, 1): (twenty, forty), (1, 2): (forty, twenty)}.items():
        mixed = connectivity("40s", *trs)
        torch.testing.assert_close(mixed[::2], even[::2], atol=0.01, rtol=0)
        torch.testing.assert_close(mixed[1::2], odd[1::2], atol=0.01, rtol=0)


def test_the_repetition_time_is_part_of_a_runs_identity():
    recipe, cohort, _, engine = prepare(*SMALL, "features.windows.length=40s")
    assert engine.identity(recipe, timed(cohort, 1.0)) != engine.identity(recipe, timed(cohort, 2.0))


def test_seconds_round_to_the_nearest_frame():
    windows = Windows(length="60.0 s", step="10s")
    assert windows.length == "60s"
    assert windows.in_frames(0.72) == Windows(length=83, step=14)
    assert windows.in_frames(0.8).step == windows.in_frames(0.800000011920929).step == 13


def test_windows_that_cannot_be_placed_name_the_cause():
    recipe, cohort, _, _ = prepare(*SMALL, "features.windows.length=40s")
    for scans, cause in (
        (cohort, "repetition time of these scans is unknown: sim0001_run1"),
        (timed(cohort, 2, None), "is unknown"),
        (timed(cohort, 2, 0.1), "40s is more frames than"),
        (timed(cohort, 2, 20), r"under 3 frames .*\(20 s\)"),
    ):
        with pytest.raises(UserError, match=cause):
            recipe.features.check(recipe.inputs, scans)


@pytest.mark.parametrize("length", ["2", "0s", "1min", "40.5", "null"])
def test_other_lengths_are_refused(length):
    with pytest.raises(UserError, match=r"features\.windows\.length=.*seconds such as 60s"):
        prepare(f"features.windows.length={length}")
