"""Small atlases, and 4D scans made by painting region series into them."""

from pathlib import Path

import nibabel
import numpy as np

AFFINE = np.array([[-4.0, 0, 0, 22], [0, 4, 0, -18], [0, 0, 4, -14], [0, 0, 0, 1]])
IDS = (2, 5, 7, 11, 30, 31, 200, 2001)


def save(path, values, affine=AFFINE, tr=None):
    image = nibabel.Nifti1Image(values, affine)
    if tr:
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4] = tr
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return Path(path)


def blocks():
    """Eight labelled blocks inside a margin of background."""
    labels = np.array(IDS, dtype=np.int16).reshape(2, 2, 2)
    return np.pad(labels.repeat(5, 0).repeat(4, 1).repeat(3, 2), 1)


def paint(labels, series, noise=0.0, seed=0):
    """Column k of `series` goes into the k-th smallest label."""
    ids = np.unique(labels[labels > 0])
    values = np.zeros((*labels.shape, len(series)), dtype=np.float32)
    inside = series.T[np.searchsorted(ids, labels[labels > 0])]
    values[labels > 0] = inside + noise * np.random.default_rng(seed).standard_normal(
        inside.shape, np.float32
    )
    return values


def painted_table(cohort, sheet="scans.csv"):
    """A simulated cohort of eight regions as images and a sheet. Returns the keys that read them."""
    for scan, series in zip(cohort.scans["scan"], cohort.series["simulated"], strict=True):
        save(f"{scan}.nii", paint(blocks(), 100 + series, noise=0.5))
    scans = cohort.scans[["person", "scan", "site", "label"]]
    scans.assign(path=scans["scan"] + ".nii").to_csv(sheet, index=False)
    return ["data=table", f"data.path={sheet}", f"data.atlas={save('blocks.nii', blocks())}"]
