import gzip
import tarfile
from pathlib import Path

import nibabel
import numpy as np
import pytest

from fmri_cli.core.errors import UserError
from fmri_cli.data import archives
from tests.helpers import cohort_of, read, run
from tests.releases import athena_series, noise, reasons, series_of, write_files, write_tar

ADHD = ["data=adhd200_nyu", "data.atlas_url=http://127.0.0.1:9"]
ARCHIVE = Path("data/adhd200/ADHD200_AAL_TCs_filtfix.tar.gz")
NYU = b"""\
"ScanDir ID","Site","Gender","Age","DX","ADHD Index","QC_Rest_1","QC_Rest_2"
10001,5,0,11.17,0,40,1,1
10002,5,1,13.24,1,70,1,0
10003,5,,9.29,3,70,-999,1
10004,5,1,-999,2,70,1,"N/A"
10005,5,1,8,0,40,"N/A","N/A"
1000804,5,1,7.29,pending,40,1,"N/A"
"""
WASHU = b"ScanDirID,Gender,Age,DX,QC_S1_Rest_1,QC_S2_Rest_1\n15001,0,20,0,0,1\n"


def name(person, run=1, site="NYU", session=1, kind="sf"):
    return f"{site}/{person:07}/{kind}nwmrda{person:07}_session_{session}_rest_{run}_aal_TCs.1D"


def scan(person, run=1, session=1):
    return f"{person:07}_session_{session}_rest_{run}"


@pytest.fixture
def files():
    names = [name(person, run) for person in (10001, 10002, 10003) for run in (1, 2)]
    names += [name(10004), name(1000804), name(10001, kind="s"), name(10002, kind="s")]
    names += [name(15001, site="WashU", session=session) for session in (1, 2)]
    return {name: athena_series(noise(seed)) for seed, name in enumerate(names)} | {
        "NYU/0010005/s*rest*_aal_TCs.1D": athena_series([]),
        "NYU/NYU_phenotypic.csv": NYU,
        "WashU/WashU_phenotypic.csv": WASHU,
    }


def test_everybody_is_listed_and_each_run_has_its_own_flag(files):
    write_tar(ARCHIVE, files)
    cohort = cohort_of(*ADHD)
    assert reasons(cohort) == {
        scan(10001): "",
        scan(10001, 2): "",
        scan(10002): "",
        scan(10002, 2): "failed the release's quality check",
        scan(10003): "not rated by the release's quality check",
        scan(10003, 2): "",
        scan(10004): "hyperactive subtype",
        "0010005": "no series in the release",
        scan(1000804): "no label",
    }
    assert cohort.classes == ("control", "adhd")
    assert cohort.people["sex"].fillna("").tolist() == ["female", "male", ""]
    assert cohort.people["age"].tolist() == [11.17, 13.24, 9.29]
    assert cohort.regions["aal"]["id"].tolist() == ["2001", "2002", "2101", "2102", "2111", "2112"]
    np.testing.assert_array_equal(series_of(cohort, scan(10001, 2)), noise(1))


@pytest.mark.parametrize(
    ("keys", "classes", "labels"),
    [
        (["data.task=inattentive_vs_combined"], ("combined", "inattentive"), "combined inattentive"),
        (
            ["data.task=three_class", "data.hyperactive=true"],
            ("control", "inattentive", "combined"),
            "control control combined inattentive",
        ),
        (["data.hyperactive=true"], ("control", "adhd"), "control control adhd adhd adhd"),
        (["data.qc=false"], ("control", "adhd"), "control control adhd adhd adhd adhd"),
        (["data.filtered=false"], ("control", "adhd"), "control adhd"),
        (["data.scans=scans.txt"], ("control", "adhd"), "control adhd"),
    ],
)
def test_keys_choose_the_scans_and_classes(files, keys, classes, labels):
    write_tar(ARCHIVE, files)
    Path("scans.txt").write_text(f"{scan(10001, 2)}\n{scan(10002)}\n")
    cohort = cohort_of(*ADHD, *keys)
    assert (cohort.classes, cohort.scans["label"].tolist()) == (classes, labels.split())


def test_other_sites(files):
    write_tar(ARCHIVE, files)
    cohort = cohort_of(*ADHD, "data.sites=all")
    assert cohort.scans.query("site == 'WashU'")["scan"].tolist() == [scan(15001, session=2)]
    assert cohort_of(*ADHD, "data.sites=[washu,NYU]").fingerprint == cohort.fingerprint
    with pytest.raises(UserError, match=r"no site KKI\. Choose from NYU, WashU"):
        cohort_of(*ADHD, "data.sites=KKI")


@pytest.mark.parametrize("form", ["tar", "copy", "nested", "unpacked", "renamed"])
def test_every_form_of_the_download_gives_the_same_cohort(files, form):
    write_tar(ARCHIVE, files)
    expected = cohort_of(*ADHD).fingerprint
    ARCHIVE.unlink()
    if form == "unpacked":
        write_files("data/raw/NYU", {"NYU_phenotypic.csv": NYU})  # the raw release has no series
        write_files("data/télé chargé/athena", files)
    elif form == "nested":
        write_tar(ARCHIVE, {f"./ADHD200_AAL/{name}": content for name, content in files.items()})
    else:
        names = {"tar": "a/b/ADHD200_AAL_TCs_filtfix.tar", "copy": "ADHD200_AAL_TCs_filtfix (1).tar.gz"}
        write_tar(Path("data", names.get(form, "mine.tgz")), files)
    assert cohort_of(*ADHD, *["data.path=data/mine.tgz"] * (form == "renamed")).fingerprint == expected


def test_a_warm_run_does_not_open_the_archive_but_notices_a_new_one(files, monkeypatch, no_figures):
    keys = [*ADHD, "model=majority", "baselines=[]", "cv.folds=2", "cv.validation=0", "data.sites=all"]
    write_tar(ARCHIVE, files)
    first = run(*keys)
    with monkeypatch.context() as patch:
        patch.delattr(tarfile, "open")
        assert run(*keys) == first
    write_tar(ARCHIVE, files | {name(10001): athena_series(noise(99, frames=20))})
    assert read(run(*keys), "cohort.csv").set_index("scan").loc[scan(10001), "frames"] == 20


def test_craddock_regions_come_from_the_release_itself(files):
    labels = np.zeros((4, 4, 4), np.int16)
    labels[:, 1, 2] = [1, 3, 4, 9]
    image = gzip.compress(nibabel.Nifti1Image(labels, np.diag([2, 2, 2, 1])).to_bytes())
    files = {
        name.replace("_aal_", "_cc200_"): athena_series(noise(seed, regions=3), (1, 3, 9))
        for seed, name in enumerate(files)
        if name.endswith(".1D")
    } | {"NYU/NYU_phenotypic.csv": NYU, "templates/ADHD200_parcellate_200.nii.gz": image}
    write_tar("data/ADHD200_CC200_TCs_filtfix.tar.gz", files)
    regions = cohort_of(*ADHD, "data.atlas=cc200").regions["athena_cc200"]
    assert regions[["id", "x", "z"]].to_numpy().tolist() == [["1", 0, 4], ["3", 2, 4], ["9", 6, 4]]


def test_without_the_archive_the_error_is_a_guide():
    with pytest.raises(UserError, match=r"(?s)nitrc\.org.*ADHD200_CC400_TCs_filtfix\.tar\.gz.*data/adhd200"):
        cohort_of(*ADHD, "data.atlas=cc400")


def test_damaged_members_are_all_named(files):
    write_tar(ARCHIVE, files | {key: files[key][:-30] for key in (name(10001), name(10002))})
    with pytest.raises(UserError, match=f"(?s)member {name(10001)}: it is cut off.*{name(10002)}"):
        cohort_of(*ADHD)
    assert len(cohort_of(*ADHD, "data.damaged=exclude").scans) == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b"13.24,1", b"13.24,7", "DX must be 0, 1, 2 or 3"), (b"10002,", b"0010001,", "each person once")],
)
def test_a_faulty_phenotype_table_is_named(files, old, new, cause):
    write_tar(ARCHIVE, files | {"NYU/NYU_phenotypic.csv": NYU.replace(old, new)})
    with pytest.raises(UserError, match=rf"NYU_phenotypic\.csv.*{cause}"):
        cohort_of(*ADHD)


@pytest.mark.parametrize("damage", ["half", "checksum", "between members", "web page"])
def test_a_broken_download_is_refused(files, damage):
    write_tar(ARCHIVE, files)
    content = ARCHIVE.read_bytes()
    with tarfile.open(ARCHIVE) as archive:
        last = archive.getmembers()[-1].offset
    broken = {
        "half": content[: len(content) // 2],
        "checksum": content[:-8] + bytes(4) + content[-4:],
        "between members": gzip.decompress(content)[:last],
        "web page": b"<html>Please log in</html>",
    }
    ARCHIVE.write_bytes(broken[damage])
    with pytest.raises(UserError, match=r"filtfix\.tar\.gz is cut off, damaged or not a tar"):
        cohort_of(*ADHD)


@pytest.mark.parametrize("member", ["../outside.txt", "NYU/../../outside.txt", "{here}/outside.txt"])
def test_a_member_outside_the_archive_is_refused_and_not_written(files, member, tmp_path):
    write_tar(ARCHIVE, files | {member.format(here=tmp_path): b"text"})
    with pytest.raises(UserError, match="lies outside it"):
        cohort_of(*ADHD)
    assert not list(tmp_path.rglob("outside.txt"))


def test_a_link_in_the_archive_is_not_followed(files, tmp_path):
    Path("other.1D").write_bytes(files.pop(name(10001, 2)))
    write_tar(path := ARCHIVE.with_suffix(""), files)
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo(name(10001, 2))
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "other.1D")
        archive.addfile(link)
    assert scan(10001, 2) not in reasons(cohort_of(*ADHD))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_huge_member_is_refused_from_its_header(kind):
    header = tarfile.TarInfo("huge")
    header.type, header.size = kind, 10**12
    write_files(".", {ARCHIVE: gzip.compress(header.tobuf(tarfile.GNU_FORMAT))})
    with pytest.raises(UserError, match=r"filtfix\.tar\.gz is too large when unpacked"):
        cohort_of(*ADHD)


@pytest.mark.parametrize(("limit", "value"), [("MAX_UNPACKED_BYTES", 10_000), ("MAX_MEMBERS", 5)])
def test_the_whole_archive_is_capped(files, monkeypatch, limit, value):
    write_tar(ARCHIVE, files)
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(UserError, match="too large when unpacked"):
        cohort_of(*ADHD)


@pytest.mark.real_data
def test_the_real_archive(real_data):
    cohort = cohort_of(*ADHD, f"data.root={real_data}")
    subtypes = cohort.listed.drop_duplicates("person")["subtype"].value_counts().to_dict()
    assert subtypes == {"control": 99, "combined": 77, "inattentive": 44, "hyperactive": 2}
    assert (len(cohort.scans), len(cohort.people)) == (297, 186)
    assert {series.shape for series in cohort.series["aal"]} == {(172, 116)}
    assert series_of(cohort, scan(10001))[0, 0] == np.float32(-0.042939)
    assert cohort.regions["aal"].loc[0, "name"] == "Precentral_L"
