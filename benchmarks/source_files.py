"""Cohorts of noise in each source's layout and at its real sizes, and the usual script that reads each."""

import gzip
import json
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.io
from nibabel import cifti2

from fmri_cli.data.rest_mdd import WORKBOOK
from tests import derivatives, releases

NOWHERE = "http://127.0.0.1:9"
FRAMES, REGIONS = 176, 200
MNI_3MM = (65, 77, 63)
AFFINE = np.array([[3.0, 0, 0, -96], [0, 3, 0, -132], [0, 0, 3, -78], [0, 0, 0, 1]])


@dataclass(frozen=True)
class Built:
    keys: list[str]
    usual: str  # what the baseline is
    read: Callable[[], list[np.ndarray]]  # the baseline: each scan's series, in the order of the people


def _noise(number, frames=FRAMES, regions=REGIONS):
    return np.random.default_rng(number).normal(size=(frames, regions)).round(6)


def _text(values, names, separator):
    file = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    pyarrow.csv.write_csv(pa.table(list(values.T), names), file, options)
    return f"{separator.join(names)}\n".encode() + file.getvalue().to_pybytes()


def _names(prefix, count):
    return [f"{prefix}{number + 1}" for number in range(count)]


def _labels(count):
    return [("control", "patient")[number % 2] for number in range(count)]


def _table(folder, count, ending, write, keys=()):
    paths = [folder / f"{number:05}{ending}" for number in range(count)]
    for number, path in enumerate(paths):
        write(path, number)
    sheet = {"person": [p.name[:5] for p in paths], "label": _labels(count), "path": [p.name for p in paths]}
    pd.DataFrame(sheet).to_csv(folder / "scans.csv", index=False)
    return ["data=table", f"data.path={folder / 'scans.csv'}", "data.rows=frames", *keys], paths


def table_csv(folder, count, frames=FRAMES, regions=REGIONS):
    def write(path, number):
        path.write_bytes(_text(_noise(number, frames, regions), _names("region_", regions), ","))

    keys, paths = _table(folder, count, ".csv", write)
    return Built(keys, "np.loadtxt", lambda: [np.loadtxt(p, delimiter=",", skiprows=1) for p in paths])


def table_1d(folder, count):
    def write(path, number):
        np.savetxt(path, _noise(number), "%12.6f")

    keys, paths = _table(folder, count, ".1D", write)
    return Built(keys, "np.loadtxt", lambda: list(map(np.loadtxt, paths)))


def table_npy(folder, count):
    keys, paths = _table(folder, count, ".npy", lambda path, number: np.save(path, _noise(number)))
    return Built(keys, "np.load", lambda: list(map(np.load, paths)))


def table_mat(folder, count):
    def write(path, number):
        scipy.io.savemat(path, {"ROISignals": _noise(number)}, do_compression=True)

    keys, paths = _table(folder, count, ".mat", write)
    return Built(keys, "loadmat", lambda: [scipy.io.loadmat(path)["ROISignals"] for path in paths])


def _brain():
    """An ellipsoid that fills as much of the grid as a brain does, in about 200 blocks."""
    places = np.indices(MNI_3MM).T
    inside = (((2 * places / MNI_3MM - 1) ** 2).sum(axis=-1) < 0.6).T
    return inside * np.ravel_multi_index((places * 7 // MNI_3MM).T, (7, 7, 7)).astype(np.int16)


def _save_scan(path, number):
    brain = _brain() > 0
    values = np.zeros((*MNI_3MM, FRAMES), np.float32, order="F")
    values[brain] = 1000 + 10 * np.random.default_rng(number).standard_normal((brain.sum(), FRAMES), "f")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(nibabel.Nifti1Image(values, AFFINE).to_bytes(), 1))


def _atlas(folder):
    nibabel.Nifti1Image(_brain(), AFFINE).to_filename(path := folder / "atlas.nii.gz")
    return path


def table_nifti(folder, count):
    from nilearn.maskers import NiftiLabelsMasker

    atlas = _atlas(folder)
    keys, paths = _table(folder, count, ".nii.gz", _save_scan, [f"data.atlas={atlas}"])

    def read():
        masker = NiftiLabelsMasker(atlas, standardize=None, reports=False).fit()
        return list(map(masker.transform, paths))

    return Built(keys, "NiftiLabelsMasker", read)


def _bids(folder, count):
    people = [f"{number + 1:05}" for number in range(count)]
    derivatives.participants(folder / "participants.tsv", people)
    return ["data=bids", f"data.path={folder}"], [derivatives.stem(person, folder) for person in people]


def bids_series(folder, count, frames=FRAMES, regions=REGIONS):
    """As XCP-D writes them, with a sidecar and tables of motion and outliers."""
    (keys, stems), kind = _bids(folder, count), f"{derivatives.SPACE}_seg-4S_stat-mean_timeseries"
    motion = pd.DataFrame(np.abs(_noise(0, frames, 7)), columns=[*derivatives.AXES, "framewise_displacement"])
    tables = {"motion": motion, "outliers": motion[["framewise_displacement"]].gt(9).astype(int)}
    tables = {name: table.to_csv(sep="\t", index=False) for name, table in tables.items()}
    for number, stem in enumerate(stems):
        derivatives.write(f"{stem}_{kind}.json", {"RepetitionTime": 2})
        series = _text(_noise(number, frames, regions), _names("LH_Vis_", regions), "\t")
        Path(f"{stem}_{kind}.tsv").write_bytes(series)
        for name, table in tables.items():
            derivatives.write(f"{stem}_{name}.tsv", table)

    def read_one(path):
        stem = str(path).removesuffix(f"_{kind}.tsv")
        json.loads(path.with_suffix(".json").read_text())
        pd.read_csv(f"{stem}_motion.tsv", sep="\t")["framewise_displacement"].mean()
        kept = pd.read_csv(f"{stem}_outliers.tsv", sep="\t")["framewise_displacement"] == 0
        return pd.read_csv(path, sep="\t")[kept].to_numpy()

    def read():
        return list(map(read_one, sorted(folder.glob(f"sub-*/func/*_{kind}.tsv"))))

    return Built(keys, "glob and pandas.read_csv", read)


def bids_fmriprep(folder, count):
    from nilearn.interfaces.fmriprep import load_confounds_strategy
    from nilearn.maskers import NiftiLabelsMasker

    (keys, stems), atlas = _bids(folder, count), _atlas(folder)
    images = [Path(f"{stem}_{derivatives.SPACE}_desc-preproc_bold.nii.gz") for stem in stems]
    masks = [f"{stem}_{derivatives.SPACE}_desc-brain_mask.nii.gz" for stem in stems]
    components = pd.DataFrame(_noise(0), columns=_names("a_comp_cor_", REGIONS))
    for number, stem in enumerate(stems):
        _save_scan(images[number], number)
        nibabel.Nifti1Image((_brain() > 0).astype(np.uint8), AFFINE).to_filename(masks[number])
        derivatives.write(str(images[number]).replace(".nii.gz", ".json"), {"RepetitionTime": 2})
        confounds = derivatives.confounds(number, FRAMES).join(components)
        derivatives.write(f"{stem}_desc-confounds_timeseries.tsv", confounds)

    def read_one(image, mask):
        confounds, _ = load_confounds_strategy(str(image), "simple")
        cleaning = {"standardize": None, "detrend": True, "high_pass": 0.01, "low_pass": 0.1, "t_r": 2}
        masker = NiftiLabelsMasker(atlas, mask_img=mask, reports=False, **cleaning)
        return masker.fit_transform(image, confounds=confounds.drop(columns="cosine00"))

    usual = "NiftiLabelsMasker and load_confounds"
    return Built([*keys, f"data.atlas={atlas}"], usual, lambda: list(map(read_one, images, masks)))


def abide2(folder, count):
    """Gordon's 352 parcels, whose headers list every vertex."""
    people = list(range(28675, 28675 + count))
    releases.abide_sheet(people, "ABIDEII-KKI_1").to_csv(folder / "phenotypes.csv", index=False)
    pieces = np.array_split(np.arange(59412), 352)
    parcels = cifti2.ParcelsAxis.from_brain_models(
        [(f"p{p[0]}", cifti2.BrainModelAxis.from_surface(p, 59412, "cortex_left")) for p in pieces]
    )
    empty = np.zeros((FRAMES, len(pieces)), np.float32)
    header = cifti2.Cifti2Image(empty, (cifti2.SeriesAxis(0, 2, FRAMES), parcels)).to_bytes()[: -empty.nbytes]
    mask, stems = releases.motion_mask(np.full(FRAMES, 0.1)), [f"sub-{p}_ses-1_task-rest" for p in people]
    masks = [folder / f"{stem}_desc-filtered_motion_mask.mat" for stem in stems]
    kind = "bold_atlas-Gordon2014FreeSurferSubcortical_desc-filtered_timeseries.ptseries.nii"
    paths = [folder / f"{stem}_{kind}" for stem in stems]
    for number, path in enumerate(paths):
        path.write_bytes(header + _noise(number, *empty.shape).astype(np.float32).tobytes("F"))
        masks[number].write_bytes(mask)

    def read_one(path, mask):
        dropped = scipy.io.loadmat(mask, simplify_cells=True)["motion_data"][20]["frame_removal"]
        return nibabel.load(path).get_fdata()[dropped == 0]

    keys = ["data=abide2", f"data.path={folder}", f"data.phenotypes={folder / 'phenotypes.csv'}"]
    keys += [f"data.url={NOWHERE}", f"data.phenotypes_url={NOWHERE}"]
    return Built(keys, "nibabel and loadmat", lambda: list(map(read_one, paths, masks)))


def rest_mdd(folder, count, frames=200):
    people = [f"S1-{1 + 2 * number // count}-{number:04}" for number in range(count)]
    paths = [folder / f"Results/ROISignals_FunImgARCWF/ROISignals_{person}.mat" for person in people]
    traces = [folder / f"RealignParameter/{person}/FD_Jenkinson_{person}.txt" for person in people]
    paths[0].parent.mkdir(parents=True)
    for number, path in enumerate(paths):
        scipy.io.savemat(path, {"ROISignals": _noise(number, frames, 1833)}, do_compression=True)
        derivatives.write(traces[number], "   1.0000000e-01\n" * frames)
    sheet = pd.DataFrame({"ID": people, "Sex": 1, "Age": 30, "If first episode?": 1, "On medication?": 1})
    with pd.ExcelWriter(folder / WORKBOOK) as book:
        sheet[: count // 2].to_excel(book, sheet_name="MDD", index=False)
        sheet[count // 2 :].to_excel(book, sheet_name="Controls", index=False)

    def read():
        pd.read_excel(folder / WORKBOOK, None)
        still = [path for path, trace in zip(paths, traces, strict=True) if np.loadtxt(trace).mean() < 0.2]
        return [scipy.io.loadmat(path)["ROISignals"][:, 1408:1568].copy() for path in still]

    return Built(["data=rest_mdd", f"data.path={folder}", "data.min_site=0"], "loadmat", read)


def adhd200_nyu(folder, count):
    people, path = [f"{10001 + number:07}" for number in range(count)], folder / "athena.tar.gz"
    sheet = pd.DataFrame({"ScanDir ID": people, "DX": np.arange(count) % 2, "Age": 9, "QC_Rest_1": 1})
    files = {"NYU/NYU_phenotypic.csv": sheet.to_csv(index=False).encode()}
    for number, person in enumerate(people):
        name = f"NYU/{person}/sfnwmrda{person}_session_1_rest_1_aal_TCs.1D"
        files[name] = releases.athena_series(_noise(number, 172, 116), range(2001, 2117))
    releases.write_tar(folder / "athena.tar", files)
    path.write_bytes(gzip.compress((folder / "athena.tar").read_bytes(), 1))
    (folder / "athena.tar").unlink()

    def read():
        with tarfile.open(path) as archive:
            found = (archive.extractfile(member) for member in archive if member.name.endswith(".1D"))
            return [np.loadtxt(file, skiprows=1, usecols=range(2, 118)) for file in found]

    return Built(["data=adhd200_nyu", f"data.path={path}"], "tarfile and np.loadtxt", read)
