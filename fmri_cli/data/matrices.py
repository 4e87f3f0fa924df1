"""The numbers of one series file, in the orientation in which it stores them."""

from dataclasses import dataclass

import numpy as np

from fmri_cli.data.limits import MAX_FRAMES, MAX_REGIONS


class DamagedFile(Exception):
    """A file that does not hold what it should. The message is the cause, without the path."""


def cause_of(error: Exception) -> str:
    """A library's error as one short line, without the path."""
    line = getattr(error, "strerror", None) or str(error).partition("\n")[0][:160]
    return line or type(error).__name__


def check_bytes(size: int, most: int) -> None:
    if size > most:
        raise DamagedFile(f"it holds more than {most / 1e6:,g} MB, the limit for such a file")


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray  # two axes; a missing value is NaN
    names: tuple[str, ...] = ()  # of the regions, if the file gives them
    region_axis: int | None = None  # if anything in the file suggests which axis the regions are
    certain: bool = False  # the format makes the columns regions. Headings could also name frames


def check_size(shape: tuple[int, ...], margin: int = 0) -> None:
    """Refuse what is too large in either orientation. `margin` leaves room for headings."""
    if min(shape) > MAX_REGIONS + margin or max(shape) > MAX_FRAMES + margin:
        raise DamagedFile(
            f"it has {' x '.join(f'{size:,}' for size in shape)} values; "
            f"the limits are {MAX_FRAMES:,} frames and {MAX_REGIONS:,} regions"
        )
