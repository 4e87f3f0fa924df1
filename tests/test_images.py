"""Atlases, and series extracted from 4D images. nilearn's maskers are the oracle."""

import functools
import gzip
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nibabel
import numpy as np
import pytest
from nilearn import datasets, maskers

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data import cubes, images_extraction
from fmri_cli.data.atlases import known_regions
from fmri_cli.data.images import ImageKeys, ImageSeries, is_image
from fmri_cli.data.nifti import repetition_time
from fmri_cli.data.series import DamagedFile
from tests.helpers import NOWHERE, no_cache
from tests.painting import AFFINE, IDS, blocks, paint, save

SERIES = np.random.default_rng(0).normal(100, 5, (20, 8)).astype(np.float32)
# Finer than the atlas, shifted, and with left and right stored the other way round.
FINE = np.array([[3.0, 0, 0, -23.3], [0, 3, 0, -17.2], [0, 0, 3, -13.4], [0, 0, 0, 1]])


def parcellation(atlas, names=None, url=NOWHERE, radius=6, root="data"):
    keys = ImageKeys(atlas_names=names, atlas_url=url, radius=radius)
    return keys.parcellation(str(atlas), Path(root), Progress())


def extract(image, atlas, mask=None):
    return ImageSeries(image, parcellation(atlas), mask).read(no_cache())


def text(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode())
    return Path(name)


def maps():
    from scipy.ndimage import gaussian_filter

    smooth = np.stack([gaussian_filter((blocks() == label) * 1.0, 0.8) for label in IDS], axis=-1)
    return np.where(smooth > 0.02, smooth, 0).astype(np.float32)


@pytest.fixture
def atlas():
    return save("atlas.nii.gz", blocks())


@pytest.fixture
def scan():
    return save("scan.nii.gz", paint(blocks(), SERIES), tr=0.72)


@pytest.fixture
def mirror(tmp_path):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    (tmp_path / "mirror").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path / "mirror"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_painted_series_come_back_in_the_order_of_their_labels(scan, atlas):
    np.testing.assert_allclose(extract(scan, atlas), SERIES, rtol=1e-6)
    assert list(parcellation(atlas).regions["id"]) == [str(label) for label in IDS]
    assert repetition_time(scan) == 0.72
    assert repetition_time(atlas) is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["labels", "maps", "spheres"])
def test_series_equal_nilearns_on_another_grid(kind, atlas, monkeypatch):
    monkeypatch.setattr(cubes, "BLOCK", 15 * 13 * 10 * 7)  # 20 frames in three blocks
    random = np.random.default_rng(1)
    image = save("noise.nii.gz", random.normal(100, 5, (15, 13, 10, 20)).astype(np.float32), FINE)
    mask = save("mask.nii.gz", (random.random((15, 13, 10)) < 0.8).astype(np.uint8), FINE)
    shared = {"mask_img": mask, "standardize": None}
    if kind == "labels":
        oracle = maskers.NiftiLabelsMasker(atlas, **shared)
    elif kind == "maps":
        atlas = save("maps.nii.gz", maps())
        oracle = maskers.NiftiMapsMasker(atlas, **shared)
    else:
        atlas = text("spheres.csv", "Spheres\r\nName;X;Y;Z\r\na;-10,5;0;0\r\nb;-6;2;1\r\nc;12;-8;4\r\n")
        centres = [(-10.5, 0, 0), (-6, 2, 1), (12, -8, 4)]
        oracle = maskers.NiftiSpheresMasker(centres, 6, allow_overlap=True, **shared)
    np.testing.assert_allclose(extract(image, atlas, mask), oracle.fit_transform(image), rtol=1e-4)


@pytest.mark.parametrize("kind", ["labels", "maps", "spheres"])
def test_a_region_outside_the_mask_keeps_its_column(kind, scan, atlas):
    if kind == "maps":
        atlas = save("maps.nii", (blocks()[..., None] == np.array(IDS)).astype(np.float32))
    elif kind == "spheres":
        atlas = text("spheres.csv", parcellation(atlas).regions.to_csv(index=False))
    mask = save("mask.nii", (blocks() != IDS[2]).astype(np.uint8))
    np.testing.assert_allclose(extract(scan, atlas, mask), SERIES * (np.arange(8) != 2), rtol=1e-5)


def test_a_background_of_nan_is_left_out_and_a_lost_frame_is_refused(atlas):
    values = paint(blocks(), SERIES)
    values[:3] = np.nan
    np.testing.assert_allclose(extract(save("spm.nii", values), atlas), SERIES, rtol=1e-6)
    values[8, 5, 5, 7] = np.nan
    with pytest.raises(DamagedFile, match="missing or infinite"):
        extract(save("lost.nii", values), atlas)


def test_bad_images_name_their_cause(scan, atlas):
    Path("cut.nii.gz").write_bytes(scan.read_bytes()[:-200])
    Path("cut.nii").write_bytes(gzip.decompress(scan.read_bytes())[:-200])
    stored = bytearray(gzip.compress(gzip.decompress(scan.read_bytes()), 0))
    stored[-100] ^= 1
    Path("flipped.nii.gz").write_bytes(stored)
    Path("link.nii.gz").symlink_to("annex/gone")
    far = AFFINE + np.outer([500, 0, 0, 0], [0, 0, 0, 1])
    causes = {
        Path("cut.nii.gz"): "not a whole NIfTI",
        Path("flipped.nii.gz"): "not a whole NIfTI",
        Path("cut.nii"): "not a whole NIfTI",
        text("page.nii", "<html>"): "not a whole NIfTI",
        Path("link.nii.gz"): "link to annex/gone",
        atlas: "one of time",
        save("far.nii", paint(blocks(), SERIES), far): "spaces differ",
        save("nowhere.nii", paint(blocks(), SERIES), None): "left and right",
    }
    for path, cause in causes.items():
        with pytest.raises(DamagedFile, match=cause):
            extract(path, atlas)


def test_bad_atlases_name_their_file(atlas):
    causes = {
        save("blurred.nii", blocks() * np.float32(0.3)): "blurred.nii.*whole numbers",
        save("mask.nii", (blocks() > 0).astype(np.uint8)): "mask.nii.*1 regions",
        text("flat.csv", "x,y\n1,2\n3,4\n"): "flat.csv has no column z",
        text("gap.csv", "x,y,z\n1,2,\n3,4,5\n"): "gap.csv: z must be a number",
        "shaefer100": "neither a file nor one of: schaefer100",
    }
    for path, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            parcellation(path)
    with pytest.raises(UserError, match="2 names, and the atlas has 8"):
        parcellation(atlas, text("names.txt", "left\nright\n"))


def test_extraction_is_cached_until_a_file_changes(scan, atlas, monkeypatch):
    cache, calls, real = Cache(Path("cache"), 1e9, Progress()), [], images_extraction.extract
    monkeypatch.setattr(images_extraction, "extract", lambda *given: calls.append(1) or real(*given))
    for _ in range(2):
        ImageSeries(scan, parcellation(atlas)).read(cache)
    assert len(calls) == 1
    save(atlas, blocks()[::-1])
    swapped = ImageSeries(scan, parcellation(atlas)).read(cache)
    np.testing.assert_allclose(swapped, np.roll(SERIES, 4, axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        "index\tname\n" + "".join(f"{label}\tr{label}\n" for label in (0, *reversed(IDS))),
        "\ufeff# a note\r\n" + "".join(f"{label},r{label}\r\n" for label in IDS),
        "".join(f"{label}  r{label}  120 18 134 0\n" for label in IDS),
        "".join(f"r{label}\n" for label in IDS),
        "Our atlas\n\n" + "".join(f"{label}.0;r{label}\n" for label in reversed(IDS)),
    ],
)
def test_names_follow_their_labels(content, atlas):
    regions = parcellation(atlas, text("names.txt", content)).regions
    assert list(regions["name"]) == [f"r{label}" for label in IDS]
    assert list(regions.loc[0, ["x", "y", "z"]]) == [10, -8, -6]


def test_schaefer_is_downloaded_once_and_has_networks(mirror):
    stem = "mirror/Schaefer2018_100Parcels_17Networks_order"
    text(
        f"{stem}.txt", "".join(f"{label}\t17Networks_LH_VisCent_ExStr_{label}\t1\t2\t3\t0\n" for label in IDS)
    )
    save(f"{stem}_FSLMNI152_2mm.nii.gz", blocks())
    assert known_regions("schaefer100_17", Path("data")) is None
    assert set(parcellation("schaefer100_17", url=mirror).regions["network"]) == {"VisCent"}
    assert parcellation("schaefer100_17").regions.equals(known_regions("schaefer100_17", Path("data")))


def test_msdl_is_unpacked_and_a_login_page_is_not_kept(mirror):
    text("mirror/MSDL_rois.zip", "<html>Please log in</html>")
    with pytest.raises(UserError, match=r"data\.atlas_url"):
        parcellation("msdl", url=mirror)
    rows = "".join(f"{number},0,0, m{number}, net\n" for number in range(8))
    with zipfile.ZipFile("mirror/MSDL_rois.zip", "w") as archive:
        archive.write(save("maps.nii", maps()), "MSDL_rois/msdl_rois.nii")
        archive.writestr("MSDL_rois/msdl_rois_labels.csv", "x,y,z,name,net name\n" + rows)
    assert list(parcellation("msdl", url=mirror).regions.loc[3]) == ["4", "m3", "net", 3, 0, 0]


def test_dosenbach_is_in_the_order_of_its_numbers():
    expected = datasets.fetch_coords_dosenbach_2010(ordered_regions=False)
    regions = known_regions("dosenbach160", Path("data"))
    np.testing.assert_array_equal(regions[["x", "y", "z"]], expected.rois)
    assert list(regions["network"]) == list(expected.networks)
    assert len(known_regions("power264", Path("data"))) == 264


def test_a_damaged_atlas_gives_no_region_table():
    text("data/atlases/aal_labels.csv", "2001,Precentral_L\n")
    text("data/atlases/aal_roi_atlas.nii.gz", "not an image")
    assert known_regions("aal", Path("data")) is None


def test_cifti_files_are_not_volumes():
    assert [is_image(Path(name)) for name in ("a.NII.GZ", "a.ptseries.nii", "a.tsv")] == [True, False, False]


@pytest.mark.real_data
def test_real_region_tables_fit_the_real_series(real_data):
    for name, strategy in (("aal", "filt"), ("ho", "nofilt"), ("cc200", "nofilt")):
        path = next((real_data / f"ABIDE_pcp/cpac/{strategy}_noglobal").glob(f"*_{name}.1D"))
        assert (
            list(known_regions(name, real_data)["id"])
            == path.read_text().split("\n")[0].replace("#", "").split()
        )
    aal = known_regions("aal", real_data)
    assert (aal.loc[aal["name"].str.endswith("_L"), "x"] < 0).all()
    assert known_regions("ho", real_data)["name"].isna().sum() == 1


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore")
def test_a_real_scan_equals_nilearns(real_data):
    scan = next((real_data / "samples/nifti").glob("*COBRE*"))
    atlas = parcellation("aal", root=real_data)
    expected = maskers.NiftiLabelsMasker(atlas.atlas.path, standardize=None).fit_transform(nibabel.load(scan))
    np.testing.assert_allclose(ImageSeries(scan, atlas).read(no_cache()), expected, rtol=1e-5)
