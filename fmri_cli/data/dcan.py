"""The files of DCAN's release of ABIDE I and II: parcel series, and masks of the frames that moved."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_json
from fmri_cli.core.progress import Progress
from fmri_cli.data import matlab
from fmri_cli.data.binary_series import parse_binary
from fmri_cli.data.download import NoAnswer, list_bucket
from fmri_cli.data.limits import MAX_SIDECAR_BYTES
from fmri_cli.data.matrices import DamagedFile
from fmri_cli.data.series import Censored, SeriesFile

ATLASES = {"gordon": "Gordon2014", "hcp": "HCP2016", "power": "Power2011", "markov": "Markov2012"}
# A name becomes a local file's, so it must not be able to name another folder.
NAME = re.compile(
    r"sub-0*(?P<person>\d+)_ses-(?P<session>[A-Za-z0-9_-]+?)_task-rest_(?:desc-filtered_motion_mask\.mat"
    r"|bold_atlas-(?P<atlas>[A-Za-z0-9]+)FreeSurferSubcortical_desc-filtered_timeseries\.ptseries\.nii)"
)
_PREFIXES = {1: "data/Projects/ABIDE/Derivatives/DCAN/", 2: "data/Projects/ABIDE2/Derivatives/DCAN/"}


def released_files(release: int, folder: Path, url: str, progress: Progress) -> dict[Path, str]:
    """Each file's place in `folder`, and its address. The bucket is listed once, and the list is kept."""
    kept = folder / "listing.json"
    if not kept.exists():
        progress.note(f"Listing the files of ABIDE {'I' * release}. This is done once, and may take minutes.")
        try:
            keys = [key for key in list_bucket(url, _PREFIXES[release]) if _name(key)]
            if not keys:
                raise NoAnswer("it has none of the series")
        except NoAnswer as error:
            raise UserError(
                f"{url.rstrip('/')}/{_PREFIXES[release]} could not be listed ({error}). Run action=fetch "
                "where there is a network, set data.url to a mirror, or name your own files with data.path."
            ) from None
        write_json(kept, keys)
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        keys = json.loads(kept.read_bytes())
        if files := {folder / name: f"{url.rstrip('/')}/{key}" for key in keys if (name := _name(key))}:
            return files
    raise UserError(f"{kept} is damaged. Delete it to list the release again.")


def _name(key: str) -> str:
    name = key.rpartition("/")[2]
    return name if NAME.fullmatch(name) else ""


def parse_mask(content: bytes, threshold: float | None = None) -> dict[str, Any]:
    """`frames`, those `dropped` at the threshold, `tr`, and `motion`.

    The file has no trace of displacements. The nearest to their mean is that at its loosest threshold.
    """
    try:
        listed = matlab.variables(content, MAX_SIDECAR_BYTES)["motion_data"].load(simplify_cells=True)
        entries = {round(float(entry["FD_threshold"]), 2): entry for entry in listed}
        loosest = entries[max(entries)]
        chosen = loosest if threshold is None else entries[threshold]
        removal, tr = np.ravel(chosen["frame_removal"]), float(chosen["epi_TR"])
        motion = np.ravel(loosest.get("remaining_frame_mean_FD", []))
        return {
            "frames": len(removal),
            "dropped": [] if threshold is None else np.flatnonzero(removal).tolist(),
            "tr": tr,
            "motion": float(motion[0]) if len(motion) else np.nan,
        }
    except Exception:  # on damaged content, SciPy raises nearly every kind of error
        raise DamagedFile("it is not a whole DCAN motion mask") from None


def series_file(path: Path, url: str | None, mask: dict[str, Any] | None) -> SeriesFile:
    if mask is None:
        return SeriesFile(path, url, check=_check_whole)
    return Censored(path, url, check=_check_whole, frames=mask["frames"], dropped=tuple(mask["dropped"]))


def _check_whole(content: bytes) -> None:
    """Bad values are the release's own. The file is kept, so that `data.damaged` can decide."""
    if parse_binary(content, None) is None:
        raise DamagedFile("it is not a CIFTI file")
