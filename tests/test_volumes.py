"""From 4D images of any source to the `volumes` and `region_maps` inputs."""

import os
import pickle
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch

from fmri_cli.actions import fetch
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.data import cubes
from fmri_cli.data.image_origins import ImageFile
from fmri_cli.features.segments import Segments
from fmri_cli.features.volumes import Volumes
from tests import derivatives
from tests.helpers import ABIDE, FakeAbide, cohort_of, no_cache, read, run
from tests.painting import AFFINE, blocks, paint, painted_table, save

CPU = torch.device("cpu")
FOUR = ["data.size=4", "data.regions=8", "data.length=12", "data.rescanned=0"]
TINY = [
    "model=volume_ecc",
    "features.volumes.size=4",
    "model.channels=[2]",
    "model.regions=4",
    "baselines=[]",
]


def loaded(*overrides, cache=None):
    """The cohort, and the list that gets its notes."""
    notes, progress = [], Progress()
    progress.note = notes.append
    cache = cache or Cache(Path("cache"), 1e9, progress)
    return Experiment.of(compose([*overrides, "baselines=[]"])).cohort(cache, progress), notes


def inputs(cohort, size=8, regions="atlas"):
    made = Volumes(size=size, regions=regions).compute(cohort, CPU, no_cache(), Progress())
    return {name: rows.index_select(0, torch.arange(rows.shape[0])).float() for name, rows in made.items()}


def agreement(cohort):
    """The correlations between each region's series and its mean in the cubes, for every row."""
    made = inputs(cohort)
    means = torch.einsum("btxyz,bnxyz->btn", made["volumes"], made["region_maps"]).numpy()
    return np.array(
        [
            [np.corrcoef(ours[: len(series), region], series[:, region])[0, 1] for region in range(8)]
            for ours, series in zip(means, next(iter(cohort.series.values())), strict=True)
        ]
    )


def test_resampling_equals_torchs_antialiased_interpolation():
    values = np.random.default_rng(0).normal(size=(19, 5, 11, 2)).astype(np.float32)
    expected = torch.from_numpy(values).permute(3, 0, 1, 2)
    resize = partial(torch.nn.functional.interpolate, mode="bilinear", antialias=True)
    expected = resize(resize(expected, (8, 8)).transpose(1, 3), (8, 8)).transpose(1, 3)
    found = cubes.resample(values, cubes.Grid.of(nibabel.Nifti1Image(values, np.eye(4))), 8)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_cube_is_z_scored_in_the_brain_and_the_same_however_the_file_is_stored(monkeypatch):
    values = paint(np.pad(blocks(), 3), 9000 + derivatives.noise(0), noise=1)
    values[0] = 777.7  # bright, and still
    cube = ImageFile(save("scan.nii", values)).cube(8)
    brain = cube.any(axis=0)
    assert cube.dtype == np.float16 and brain[3:5, 3:5, 3:5].all() and not brain[[0, -1]].any()
    np.testing.assert_allclose(cube[:, brain].astype(float).mean(axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(cube[:, brain].astype(float).std(axis=0), 1, atol=1e-3)

    monkeypatch.setattr(cubes, "BLOCK", values[..., :7].size)
    image = nibabel.Nifti1Image(np.where(values == 0, np.nan, values), AFFINE)
    image.as_reoriented([[2, -1], [0, -1], [1, 1]]).to_filename("turned.nii.gz")
    np.testing.assert_allclose(ImageFile(Path("turned.nii.gz")).cube(8), cube, atol=3e-3)


def test_the_cubes_first_axis_runs_to_the_right_and_a_mask_counts():
    labels = blocks()
    right = save("right.nii", ((labels > 0) & (np.indices(labels.shape)[0] < 6)).astype(np.uint8))  # x > 0
    cube = ImageFile(save("scan.nii", paint(labels, derivatives.noise(0))), right).cube(6)
    assert cube[:, 3:].any() and not cube[:, :3].any()


@pytest.mark.parametrize("source", ["synthetic", "table"])
def test_clips_hold_their_segments_frames(source):
    cohort = cohort_of(*FOUR, "data.length=40")
    if source == "table":
        cohort = cohort_of(*painted_table(cohort))
    assert agreement(cohort).min() > 0.9
    assert agreement(Segments(count=None, length=20, step=7, vote="mean").cut(cohort)).min() > 0.85


@pytest.mark.parametrize("length", [None, 5])
def test_rows_on_a_device_equal_those_from_the_files(length, device):
    cohort = Segments(count=None, length=length, step=length and 1, vote="mean").cut(loaded(*FOUR)[0])
    clips = Volumes(size=4, regions="latent").compute(cohort, CPU, no_cache(), Progress())["volumes"]
    gathered, rows = clips.gathered(torch.device(device)), torch.tensor([3, 0, 2, 3, 1])
    assert gathered.shape == clips.shape
    assert torch.equal(gathered.index_select(0, rows.to(device)).cpu(), clips.index_select(0, rows))
    assert clips.nbytes == cohort.listed["frames"].sum() * 4**3 * 2  # overlapping clips take no more
    sent = pickle.dumps(clips)
    assert len(sent) < clips.nbytes / 2  # a worker maps the files for itself
    assert torch.equal(pickle.loads(sent).index_select(0, rows), clips.index_select(0, rows))


def test_fmriprep_images_are_censored_and_denoised_like_their_series():
    derivatives.participants(people=derivatives.PEOPLE[:2])
    for person in derivatives.PEOPLE[:2]:
        table = derivatives.confounds(person)
        series = derivatives.noise(person, frames=150) + 20 * table[["csf"]].to_numpy()
        series[40], table.loc[40, "framewise_displacement"] = 500, 2
        derivatives.fmriprep(person, series, table)
    cohort = derivatives.load(f"data.atlas={save('blocks.nii', blocks())}")
    assert inputs(cohort)["volumes"].shape[1] == 149
    assert agreement(cohort).min() > 0.85


@pytest.mark.parametrize("kind", ["maps", "spheres"])
def test_atlases_of_maps_and_of_spheres(kind):
    keys = painted_table(cohort_of(*FOUR, "data.length=40"))
    masks = blocks()[..., None] == np.unique(blocks())[1:]
    centres = [nibabel.affines.apply_affine(AFFINE, np.argwhere(m).mean(0)) for m in np.moveaxis(masks, 3, 0)]
    pd.DataFrame(centres, columns=[*"xyz"]).to_csv("spheres.csv", index=False)
    atlas = save("maps.nii", masks.astype(np.float32)) if kind == "maps" else "spheres.csv"
    assert agreement(cohort_of(*keys[:2], f"data.atlas={atlas}")).min() > 0.9


def test_two_cohorts_keep_their_own_images_and_grids():
    keys = painted_table(cohort_of(*FOUR, "data.length=40"))
    Path("other").mkdir()
    shutil.copy("scans.csv", "other")
    moved = AFFINE + np.outer([16, 0, 0, 0], [0, 0, 0, 1])
    for scan in pd.read_csv("scans.csv")["scan"]:
        labels = np.pad(blocks(), [(4, 0), (0, 0), (0, 0)])
        save(f"other/{scan}.nii", paint(labels, derivatives.noise(scan)), moved)
    cohort, notes = loaded(*keys, "cv=external", "cv.test_data.path=other/scans.csv", "cv.shared_ids=false")
    assert len(cohort.scans) == 8
    assert agreement(cohort).min() > 0.8
    assert any("fields of view differ by up to 16 mm" in note for note in notes)


def test_images_are_read_once_and_their_content_is_in_the_fingerprint(monkeypatch):
    keys, volumes = painted_table(cohort_of(*FOUR)), Volumes(size=6, regions="latent")
    before = loaded(*keys)[0]
    first = volumes.fingerprint(before)
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "cube", None)
        assert volumes.fingerprint(loaded(*keys)[0]) == first
    os.utime("sim0001_run1.nii")
    assert volumes.fingerprint(loaded(*keys, cache=no_cache())[0]) == first

    values = nibabel.load("sim0001_run1.nii", mmap=False).get_fdata(dtype=np.float32)
    values[0] = np.random.default_rng(0).normal(size=values[0].shape)  # outside every region
    save("sim0001_run1.nii", values)
    after = loaded(*keys)[0]
    assert after.fingerprint == before.fingerprint
    assert volumes.fingerprint(after) != first


def test_a_damaged_entry_is_never_mapped():
    make, cache = partial(np.arange, 500, dtype=np.float16), Cache(Path("cache"), 1e9, Progress())
    entry = cache.mapped(digest(1), make).path
    entry.write_bytes(entry.read_bytes()[:-2] + b"xx")
    unwritable = Cache(Path("cache"), 0, Progress()).mapped(digest(1), make)
    assert unwritable.path is None and np.array_equal(unwritable.values, make())
    repaired = cache.mapped(digest(1), make)
    assert repaired.path == entry and np.array_equal(repaired.values, make())


def test_region_series_alone_are_refused_before_any_work():
    painted_table(cohort := cohort_of(*FOUR, "data.length=40"))
    table = pd.read_csv("scans.csv")
    for row, which in enumerate(["for sim0001_run1 there are", None, None, "these data have"]):
        table.loc[row, "path"] = f"{row}.npy"
        np.save(f"{row}.npy", cohort.series["simulated"][row])
        table.to_csv("scans.csv", index=False)
        if which:
            with pytest.raises(
                UserError, match=f"needs each scan's 4D image, and {which} only region series"
            ):
                run(*TINY, "data=table", "data.path=scans.csv", "data.atlas=blocks.nii", "cv.folds=2")
    assert not Path("outputs").exists()


@pytest.fixture
def release():
    """ABIDE I's series on disk, and a loopback server with its images and atlas."""
    abide, asked = FakeAbide(people=12, regions=8), []
    images = [
        save(
            f"mirror/Outputs/cpac/filt_noglobal/func_preproc/Sim_00{person}_func_preproc.nii.gz",
            paint(blocks(), abide.series(person), noise=0.5),
        )
        for person in abide.ids
    ]
    save("mirror/Resources/aal_roi_atlas.nii.gz", blocks())
    Path("mirror/Resources/aal_labels.csv").write_text(
        "".join(f"{i},r{i}\n" for i in np.unique(blocks())[1:])
    )

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append((self.command, Path(self.path).name))

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path("mirror").absolute()))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield SimpleNamespace(
        keys=["data=abide1", f"data.url=http://127.0.0.1:{server.server_port}"], images=images, asked=asked
    )
    server.shutdown()
    server.server_close()


def test_abides_images_are_announced_and_only_then_downloaded(release):
    shutil.copy(release.images[0], "data/ABIDE_pcp/cpac/filt_noglobal")  # as nilearn leaves it
    cohort, notes = loaded(*release.keys)
    assert not release.asked
    Volumes(size=8, regions="atlas").check(cohort)
    size = sum(path.stat().st_size for path in release.images[1:])
    assert f"To download: {size / 1e6:.1f} MB in 11 files" in notes[0]
    assert {method for method, _ in release.asked} == {"HEAD"}
    assert agreement(cohort).min() > 0.9
    assert len(notes) == 1 and ("GET", release.images[0].name) not in release.asked
    assert list(cohort.images.regions["name"][:2]) == ["r2", "r5"]


def test_fetched_images_need_no_network(release, no_figures):
    model = [*TINY, "model.mode=atlas", "cache=cache", "cv=holdout", "cv.test=0.3", "cv.validation=0.3"]
    fetch.run(compose(["action=fetch", *release.keys, *model]))
    assert len(read(run(*ABIDE, *model, "train.epochs=1"), "predictions.csv")) >= 3


def test_a_full_disk_stops_the_download(release, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(UserError, match=r"12 files, and .* has room for 0.1 MB"):
        run(*release.keys, *TINY)
    assert {method for method, _ in release.asked} == {"HEAD"}


def test_bad_images_are_named(release, monkeypatch):
    monkeypatch.setattr("fmri_cli.data.download.PAUSES", ())
    whole = release.images[1].read_bytes()
    release.images[1].write_bytes(whole[:-20])
    save(release.images[2], paint(blocks(), derivatives.noise(0, frames=9)))
    save(release.images[3], np.ones((4, 4, 4, 9), np.float32))
    with pytest.raises(UserError, match=r"1 of the 12 files .* not a whole compressed image"):
        inputs(loaded(*release.keys)[0])
    release.images[1].write_bytes(whole)
    with pytest.raises(UserError, match=r"(?s)2 of the images.*50003.*it has 9 frames.*50004.*too few"):
        inputs(loaded(*release.keys)[0])


@pytest.mark.real_data
def test_a_real_image_meets_a_real_atlas(real_data):
    scan = real_data / "samples/nifti/0040071_COBRE_3mm_functional_segment.nii.gz"
    image = nibabel.load(scan)
    image.slicer[..., ::-1].to_filename("reversed.nii")
    pd.DataFrame({"person": [*"ab"], "label": ["control", "x"], "path": [scan, "reversed.nii"]}).to_csv(
        "s.csv"
    )
    cohort = cohort_of("data=table", "data.path=s.csv", "data.atlas=aal", f"data.root={real_data}")
    made, series = inputs(cohort, size=24), cohort.series["aal"][0]
    means = torch.einsum("txyz,nxyz->tn", made["volumes"][0], made["region_maps"][0]).numpy()
    assert np.nanmedian([np.corrcoef(pair)[0, 1] for pair in zip(means.T, series.T, strict=True)]) > 0.85
