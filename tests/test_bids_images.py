"""`data=bids` on fMRIPrep's images."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker

from fmri_cli.core.errors import UserError
from fmri_cli.data import images_extraction
from tests.derivatives import BIDS, PEOPLE, confounds, fmriprep, load, noise, participants, stem, write
from tests.helpers import run
from tests.painting import blocks, save

OWN = "data.atlas=blocks.nii.gz"
UNFILTERED = ["data.high_pass=null", "data.low_pass=null"]


@pytest.fixture
def images():
    participants(people=PEOPLE[:2])
    save("blocks.nii.gz", blocks())
    return [fmriprep(person, noise(person, frames=150), confounds(person)) for person in PEOPLE[:2]]


def oracle(image, strategy, options, **cleaning):
    table, kept = load_confounds_strategy(str(image), strategy, **options)
    if cleaning:
        table = table.loc[:, ~table.columns.str.startswith("cosine")]
    masker = NiftiLabelsMasker("blocks.nii.gz", standardize=None, detrend=True, t_r=2, dtype="f8", **cleaning)
    series = masker.fit_transform(image, confounds=table, sample_mask=kept)
    return series - series.mean(axis=0)


@pytest.mark.filterwarnings("ignore")
def test_default_denoising_equals_nilearns(images):
    expected = oracle(images[0], "simple", {}, high_pass=0.01, low_pass=0.1)
    cohort = load(OWN)
    np.testing.assert_allclose(cohort.series["blocks"][0], expected, atol=2e-3)
    np.testing.assert_allclose(cohort.scans[["tr", "motion"]], [[2, 0.1]] * 2)


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("strategy", "options", "keys"),
    [
        ("simple", {"global_signal": "basic"}, ["data.censor=null", "data.global_signal=true"]),
        ("scrubbing", {}, []),
        ("compcor", {"n_compcor": 5}, ["data.censor=null"]),
    ],
)
def test_strategies_equal_nilearns_on_real_confounds(strategy, options, keys, real_data):
    people = ("10159", "10171")
    participants(people=people)
    save("blocks.nii.gz", blocks())
    images = [fmriprep(person, noise(person, frames=152), "") for person in people]
    for path in (real_data / "samples/fmriprep").glob("sub-*"):
        shutil.copyfile(path, Path("out", path.name.split("_")[0], "func", path.name))
    cohort = load(OWN, *UNFILTERED, f"data.strategy={strategy}", "data.min_minutes=1", *keys)
    np.testing.assert_allclose(cohort.scans["motion"], [0.16319, 0.34467], atol=1e-5)
    for image, found in zip(images, cohort.series["blocks"], strict=True):
        np.testing.assert_allclose(found, oracle(image, strategy, options), atol=2e-3)


def test_an_artefact_in_a_censored_frame_reaches_no_other_frame(images):
    table, series = confounds("01"), noise("01", frames=150)
    table.loc[[40, 109, 149], "framewise_displacement"] = 2
    table["non_steady_state_outlier00"] = np.eye(150)[0]
    fmriprep("01", series, table)
    calm = load(OWN).series["blocks"][0]
    series[[0, 40, 109, 149]] += 500
    fmriprep("01", series, table)
    assert len(calm) == 146
    np.testing.assert_array_equal(load(OWN).series["blocks"][0], calm)


def test_each_scan_is_filtered_by_its_own_repetition_time(images):
    for person, tr in zip(PEOPLE, (0.8, 2.0), strict=False):
        seconds = tr * np.arange(400)[:, None]
        waves = np.sin(2 * np.pi * seconds * np.array([0.04, 0.2] * 4) + np.arange(8))
        fmriprep(person, waves, confounds(person, 400), tr)
    for series in load(OWN, "data.strategy=none").series["blocks"]:
        np.testing.assert_allclose(series[100:300].std(axis=0), [0.707, 0] * 4, atol=0.06)


def test_ica_aroma_starts_from_its_own_images(images):
    preprocessed = load(OWN).series["blocks"][0]
    for image, other in zip(images, images[::-1], strict=True):
        shutil.copy(other, str(image).replace("preproc", "smoothAROMAnonaggr"))
    np.testing.assert_array_equal(load(OWN).series["blocks"][0], preprocessed)
    found = load(OWN, *UNFILTERED, "data.strategy=ica_aroma", "data.tr=2").series["blocks"][0]
    assert np.corrcoef(found[:, 0], noise("02", frames=150)[:, 0])[0, 1] > 0.95


def test_a_dead_region_stays_dead(images):
    series = noise("01", frames=150)
    series[:, 2] = 0.3
    fmriprep("01", series, confounds("01"))
    assert list(load(OWN).scans["dead_regions"]) == [1, 0]


def test_a_scan_with_too_little_left_is_listed_and_never_read(images):
    participants(people=PEOPLE[:3])
    table = confounds("03")
    table.loc[119:, "framewise_displacement"] = 0.6
    write(fmriprep("03", noise(frames=150), table), "not read")
    assert list(load(OWN).listed["reason"]) == ["", "", "under 4 minutes after censoring (data.min_minutes)"]


def test_other_denoising_does_not_read_the_images_again(images, no_figures, monkeypatch):
    participants()
    for person in PEOPLE[2:]:
        fmriprep(person, noise(person, frames=150), confounds(person))
    keys = [*BIDS, OWN, "model=majority", "baselines=[]", "cv.folds=2", "cv.validation=0"]
    first = run(*keys)
    monkeypatch.delattr(images_extraction, "extract")
    assert run(*keys) == first
    assert run(*keys, "data.low_pass=0.2") != first
    write(f"{stem('01')}_desc-confounds_timeseries.tsv", confounds("another"))
    assert run(*keys) != first


def test_an_atlas_is_never_laid_over_another_space(images):
    for person in PEOPLE[:2]:
        fmriprep(person, noise(frames=150), confounds(person), space="space-T1w")
    assert len(load(OWN).scans) == 2
    with pytest.raises(UserError, match="an atlas needs a template's space"):
        load(OWN, "data.space=T1w")
    fmriprep("01", noise(frames=150), confounds("01"), space="space-MNIPediatricAsym_cohort-1")
    with pytest.raises(UserError, match=r"data.space=MNI152NLin2009cAsym \(2 files\), data.space=MNIPed"):
        load(OWN)
    with pytest.raises(UserError, match="a standard atlas needs an MNI152 space"):
        load("data.space=MNIPediatricAsym")


def test_the_default_atlas_is_schaefers(images):
    with pytest.raises(UserError, match=r"(?s)data.atlas_url.*Schaefer2018_200Parcels_7Networks"):
        load()
    save("data/schaefer_2018/Schaefer2018_200Parcels_7Networks_order_FSLMNI152_2mm.nii.gz", blocks())
    names = "".join(f"{label}\t7Networks_LH_Vis_{label}\n" for label in np.unique(blocks())[1:])
    write("data/schaefer_2018/Schaefer2018_200Parcels_7Networks_order.txt", names)
    assert set(load().regions["schaefer200"]["network"]) == {"Vis"}


def test_problems_with_confounds_name_their_cause(images):
    people = (*PEOPLE, "05", "06")
    participants(people=people)
    tables = [confounds("02", 149), confounds("03").drop(columns="csf"), confounds("04"), confounds("05", 40)]
    for person, table in zip(people[1:], tables, strict=False):
        fmriprep(person, noise(person, frames=40 if person == "05" else 150), table)
    Path(f"{stem('04')}_desc-confounds_timeseries.tsv").unlink()
    fmriprep("06", noise("06", frames=150), confounds("06"), tr=None)
    causes = r"(?s)5 of.*have 149 rows.*csf.*no \*_desc-confounds.*degrees of freedom.*set data.tr"
    with pytest.raises(UserError, match=causes):
        load(OWN, "data.min_minutes=1")
    with pytest.raises(UserError, match="one of simple, scrubbing"):
        load(OWN, "data.strategy=36P")
    with pytest.raises(UserError, match="high_pass must be below low_pass"):
        load(OWN, "data.high_pass=0.1", "data.low_pass=0.01")


def test_older_names_and_the_abide_2_sheet(images):
    expected = load(OWN).series["blocks"]
    for path in Path("out").rglob("*_timeseries.tsv"):
        path.rename(str(path).replace("timeseries", "regressors"))
    write("sheet.csv", "SITE_ID,SUB_ID,DX_GROUP,AGE_AT_SCAN ,SEX\nKKI_1,1,2,9.5,1\nKKI_1,2,1,10,2\n")
    keys = ["data.columns.label=DX_GROUP", "data.positive=1", "data.male=1", "data.female=2"]
    cohort = load(OWN, "data.participants=sheet.csv", *keys)
    assert list(cohort.scans.loc[1, ["site", "label", "age", "sex"]]) == ["KKI_1", "1", 10, "female"]
    np.testing.assert_array_equal(cohort.series["blocks"], expected)


@pytest.mark.real_data
def test_real_series_painted_into_a_real_atlas_come_back(real_data):
    files = sorted((real_data / "ABIDE_pcp/cpac/filt_noglobal").glob("NYU_*_aal.1D"))[:2]
    atlas = nibabel.load(real_data / "atlases/aal_mask_pad.nii.gz").slicer[::2, ::2, ::2]
    participants(people=PEOPLE[:2])
    truths = [(s - s.mean(axis=0)) / s.std(axis=0) for s in map(np.loadtxt, files)]
    for person, truth in zip(PEOPLE, truths, strict=False):
        table = confounds(person, 176)
        artefact = 2 * table[["trans_x"]].to_numpy()
        fmriprep(
            person, truth + artefact, table, labels=np.asarray(atlas.dataobj), affine=atlas.affine, spread=0.3
        )
    cohort = load(f"data.root={real_data}", "data.atlas=aal", *UNFILTERED)
    assert cohort.regions["aal"]["name"][0] == "Precentral_L"
    for found, truth in zip(cohort.series["aal"], truths, strict=True):
        match = np.corrcoef(found.T, truth.T)[:116, 116:]
        assert (match.argmax(axis=1) == np.arange(116)).all()
        assert np.median(match.diagonal()) > 0.85
