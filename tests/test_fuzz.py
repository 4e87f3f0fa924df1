"""Whatever is in a file, loading gives a cohort or a message that names the file, in little time and memory.

`FUZZ=50 pytest tests/test_fuzz.py` tries 50 times as many cases.
"""

import gzip
import io
import json
import os
import re
import struct
import sys
import zlib
from pathlib import Path
from random import Random

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data import dcan
from fmri_cli.data.abide1 import PHENOTYPES
from fmri_cli.data.loading import load_cohort
from fmri_cli.data.people import read_people
from fmri_cli.data.regions import read_centres, read_regions
from fmri_cli.data.rest_mdd import WORKBOOK
from fmri_cli.data.series import DamagedFile, parse
from tests import derivatives, painting, releases
from tests.fuzzing import WORDS, damaged, outcomes, rezipped
from tests.helpers import ABIDE, FakeAbide, no_cache
from tests.test_series_files import FORMS, SERIES, mat_hdf5, npy, written

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits a forked process's memory")
SCALE = int(os.environ.get("FUZZ", "1"))
# Faults of the cohort as a whole, which no one file is to blame for.
OF_THE_COHORT = r"is left\. Exclusions|be downloaded|several (versions|folders)|No scan in|ids differ only"


def loader(*keys):
    source = Experiment.of(compose([*keys, "baselines=[]"])).source
    return lambda: load_cohort(source, no_cache(), Progress())


def table():
    for number in range(4):
        np.save(f"{number}.npy", releases.noise(number))
    rows = {"person": list("abcd"), "label": ["control", "case"] * 2, "path": [f"{n}.npy" for n in range(4)]}
    sheet = pd.DataFrame(rows | {"scan": 1, "site": "x", "age": 9.5, "sex": "F", "tr": 2, "family": 1})
    sheet.to_csv("scans.csv", index=False)
    sheet.to_excel("scans.xlsx", index=False)
    return loader("data=table", "data.path=scans.csv", "data.rows=frames"), ["scans.csv"]


def workbook():
    table()
    return loader("data=table", "data.path=scans.xlsx", "data.rows=frames"), ["scans.xlsx"]


def images(atlas="atlas.nii.gz"):
    labels = painting.blocks()
    for number in range(2):
        painting.save(f"{number}.nii.gz", painting.paint(labels, releases.noise(number, 5, 8)), tr=2)
    painting.save("mask.nii", (labels > 0).astype(np.uint8))
    painting.save("atlas.nii.gz", labels)
    painting.save("maps.nii", (labels[..., None] == np.array(painting.IDS)).astype(np.float32))
    Path("spheres.csv").write_text("x,y,z,name\n10,-8,-6,a\n-10,8,6,b\n0,0,0,c\n")
    Path("names.txt").write_text("".join(f"{label}\tr{label}\n" for label in painting.IDS))
    Path("scans.csv").write_text("id,dx,file,mask\na,case,0.nii.gz,mask.nii\nb,control,1.nii.gz,\n")
    names = ["data.atlas_names=names.txt"] * (atlas == "atlas.nii.gz")
    load = loader("data=table", "data.path=scans.csv", f"data.atlas={atlas}", *names)
    return load, ["0.nii.gz", atlas, *["mask.nii", "names.txt"] * len(names)]


def maps():
    return images("maps.nii")


def spheres():
    return images("spheres.csv")


def xcp_d():
    sheet = derivatives.participants()
    first, *_ = map(derivatives.xcp_d, derivatives.PEOPLE)
    stem, moved = derivatives.stem("01"), pd.DataFrame({"framewise_displacement": np.eye(30)[3], "x": 1})
    beside = {
        first.with_suffix(".json"): {"RepetitionTime": 2, "FDMean": 0.1, "SamplingFrequency": 0.5},
        f"{stem}_motion.tsv": moved,
        f"{stem}_outliers.tsv": moved,
        f"{derivatives.stem('02')}_desc-FDPower_motion.1D": "0.1\n" * 30,
        "out/atlas-4S_dseg.tsv": pd.DataFrame({"index": range(1, 9), "name": pd.read_table(first).columns}),
    }
    return loader(*derivatives.BIDS), [sheet, first, *map(derivatives.write, beside, beside.values())]


def fmriprep():
    derivatives.participants(people=derivatives.PEOPLE[:2])
    for person in derivatives.PEOPLE[:2]:
        derivatives.fmriprep(person, derivatives.noise(person, frames=150), derivatives.confounds(person))
    keys = [f"data.atlas={painting.save('atlas.nii', painting.blocks())}", "data.strategy=scrubbing"]
    return loader(*derivatives.BIDS, *keys), [f"{derivatives.stem('01')}_desc-confounds_timeseries.tsv"]


def abide1():
    FakeAbide(people=4)
    return loader(*ABIDE), [f"data/ABIDE_pcp/{PHENOTYPES}"]


def abide2():
    people, keys, folder = range(28675, 28679), [], Path("data/abide2/dcan_abide2")
    for person in people:
        kind = "bold_atlas-Gordon2014FreeSurferSubcortical_desc-filtered_timeseries.ptseries.nii"
        files = {
            f"sub-{person}_ses-1_task-rest_{kind}": releases.ptseries(releases.noise(person, 70)),
            f"sub-{person}_ses-1_task-rest_desc-filtered_motion_mask.mat": releases.motion_mask(np.zeros(70)),
        }
        releases.write_files(folder, files)
        keys += files
    releases.abide_sheet(people, "KKI").to_csv("sheet.csv", index=False)
    (folder / "listing.json").write_text(json.dumps(keys))
    load = loader("data=abide2", "data.phenotypes=sheet.csv", "data.url=none")
    return load, ["sheet.csv", folder / "listing.json", folder / keys[0], folder / keys[1]]


def adhd200(path="athena"):
    files = {
        "NYU/NYU_phenotypic.csv": b"ScanDir ID,DX,Age,Gender,QC_Rest_1\n1,0,9,0,1\n2,1,9,1,1\n3,3,8,1,1\n"
    }
    for person in ("0000001", "0000002", "0000003"):
        name = f"NYU/{person}/sfnwmrda{person}_session_1_rest_1_aal_TCs.1D"
        files[name] = releases.athena_series(releases.noise(int(person), 5))
    releases.write_files("athena", files)
    releases.write_tar("athena.tar.gz", files)
    changed = [Path(path, name) for name in list(files)[:2]] if path == "athena" else [path]
    return loader("data=adhd200_nyu", f"data.path={path}"), changed


def archive():
    return adhd200("athena.tar.gz")


def rest_mdd():
    people = ["S1-1-0001", "S1-1-0002", "S1-2-0001", "S1-2-0002"]
    series = [Path(f"mdd/Results/ROISignals_FunImgARCWF/ROISignals_{person}.mat") for person in people]
    for number, person in enumerate(people):
        values = {"ROISignals": releases.noise(number, 4, 1833)}
        releases.write_files(".", {series[number]: written(lambda file, v=values: scipy.io.savemat(file, v))})
        motion = derivatives.write(f"mdd/RealignParameter/{person}/FD_Jenkinson_{person}.txt", "0.1\n" * 4)
    sheet = pd.DataFrame({"ID": people, "Sex": 1, "Age": 30, "If first episode?": 1, "On medication?": 1})
    with pd.ExcelWriter(Path("mdd", WORKBOOK)) as book:
        sheet[:2].to_excel(book, sheet_name="MDD", index=False)
        sheet[2:].to_excel(book, sheet_name="Controls", index=False)
    load = loader("data=rest_mdd", "data.path=mdd", "data.min_site=0", "data.atlas=[aal,power264]")
    return load, [Path("mdd", WORKBOOK), series[0], motion]


def failures(cases, found, named=lambda case, outcome: True):
    """One example of each kind."""
    kinds = {
        re.sub(r"'.*'|\d+", "", outcome)[:130]: f"{outcome[:400]} <- {str(case)[:300]}"
        for case, outcome in zip(cases, found, strict=True)
        if outcome.startswith("failed") or (outcome != "ok" and not named(case, outcome))
    }
    return "\n".join(kinds.values())


def naming(reader):
    def attempt(content):
        try:
            reader(content)
        except DamagedFile as error:
            raise UserError(str(error)) from None

    return attempt


def with_file(load):
    def attempt(case):
        path, original = case[0], case[0].read_bytes()
        path.write_bytes(case[1])
        try:
            load()
        finally:
            path.write_bytes(original)

    return attempt


@pytest.mark.parametrize(
    "layout",
    [table, workbook, images, maps, spheres, xcp_d, fmriprep, abide1, abide2, adhd200, archive, rest_mdd],
)
def test_a_damaged_file_of_any_source(layout):
    (load, files), random = layout(), Random(SCALE)
    load()
    paths = [Path(files[number % len(files)]) for number in range(12 * SCALE)]
    cases = [(path, damaged(path.read_bytes(), random)) for path in paths]

    def named(case, outcome):
        """A bad path is named instead of its sheet, and a scan instead of the file beside it."""
        return case[0].name in outcome or re.search(f"files cannot be used|{OF_THE_COHORT}", outcome)

    assert not (bad := failures(cases, outcomes(cases, with_file(load)), named)), bad


def test_damaged_series_and_masks():
    random, plain = Random(SCALE), written(lambda file: scipy.io.savemat(file, {"tr": 2, "ts": SERIES}))
    forms = [*FORMS.values(), *[plain, FORMS["mat 7.3"], FORMS["ptseries"]] * 3]
    for reader, valid, count in (
        (parse, forms, 20),
        (dcan.parse_mask, [releases.motion_mask(np.zeros(9))], 50),
    ):
        cases = [damaged(content, random) for content in valid for _ in range(count * SCALE)]
        assert not (bad := failures(cases, outcomes(cases, naming(reader)))), bad


def test_damaged_lists_of_people_and_regions():
    random, path = Random(SCALE), derivatives.write("list.txt", "")
    readers = {
        b"1\n2, 3\nsub-4\n": lambda: read_people(path, "1234"),
        b"id;age\n1;3\n2;4\n": lambda: read_people(path, "1234"),
        b"1 a 0 0 0\n2 b 0 0 0\n": lambda: read_regions(path),
        b"Our atlas\n1,a\n2,b\n": lambda: read_regions(path),
        b"index\tname\tx\n1\ta\t0\n2\tb\t0\n": lambda: read_regions(path),
        b"x,y,z,id\n1,2,3,1\n4,5,6,2\n7,8,9,3\n": lambda: read_centres(path),
    }
    for valid, reader in readers.items():
        cases = [(path, damaged(valid, random)) for _ in range(15 * SCALE)]
        found = outcomes(cases, with_file(reader))
        assert not (bad := failures(cases, found, lambda _, outcome: path.name in outcome)), bad


def test_odd_names_in_a_bids_folder():
    (load, (_, series, sidecar, *_)), random = xcp_d(), Random(SCALE)
    words = [os.fsdecode(word[:20]) for word in WORDS if not re.search(b"[/\0]", word)]

    def renamed(path):
        parts = re.split("([-_.])", path.name)
        parts[random.randrange(len(parts))] = random.choice([*words, "_run-1_", "_ses-", "_sub-02_"])
        return path, path.with_name("".join(parts))

    def attempt(case):
        case[0].rename(case[1])
        try:
            load()
        finally:
            case[1].rename(case[0])

    cases = [renamed(random.choice([series, series, sidecar])) for _ in range(12 * SCALE)]
    assert not (bad := failures(cases, outcomes(cases, attempt))), bad


def with_field(content, start, form, *values):
    return content[:start] + struct.pack(form, *values) + content[start + struct.calcsize(form) :]


def test_series_that_claim_or_unpack_to_too_much():
    plain = written(lambda file: scipy.io.savemat(file, {"ts": SERIES}))
    packed = zlib.compress(with_field(plain, 132, "<I", 2**32 - 8)[128:])
    with h5py.File(file := io.BytesIO(), "w", userblock_size=512) as content:
        content.create_dataset("ts", (10**6, 10**6), "f8", chunks=(10, 10))
    cases = {
        npy().replace(b"(20, 6), }" + b" " * 6, b"(20000, 2000), }"): "cut off",
        plain[:128] + struct.pack("<II", 15, len(packed)) + packed: "limit",
        with_field(plain, 160, "<II", 20_000, 2_000): "do not fit",
        with_field(plain, 168, "<II", 1, 2**32 - 8): "incomplete",
        with_field(plain, 176, "<I", 99): "do not fit",  # a type of value on which SciPy crashes
        mat_hdf5()[:512] + file.getvalue()[512:]: "limits",
        with_field(FORMS["ptseries"], 56, "<q", 2**40): "limits",
        written(lambda file: np.savez_compressed(file, SERIES)): "neither text nor",
        gzip.compress(b"1 2\r" * 10**7, 1): "more lines",
        gzip.compress((b"a," * 2000 + b"1,2\n") * 2000, 1): "not a table",
        b"." * 100_000 + b"x,b\n1,2\n3,5\n4,x\n": "not a number",
    }
    for outcome, cause in zip(outcomes(list(cases), naming(parse)), cases.values(), strict=True):
        assert re.match(f"refused: .*{cause}", outcome)


def test_sheets_that_claim_or_unpack_to_too_much():
    load, (name,) = workbook()
    header, book = b"person,label,path", Path(name).read_bytes()

    def with_rows(rows):
        return rezipped(book, lambda _, xml: xml.replace(b"</sheetData>", rows + b"</sheetData>"))

    cases = {
        header + b"\n" * 10**7: "100,000 rows",
        header + b"," * (6 * 10**7): "cells",
        header + b",x" * 4000 + b"\n" + b"a\n" * 20_000: "cells",
        with_rows(b'<row r="4000000000"><c><v>1</v></c></row>'): "1,048,576 rows",
        with_rows(b'<row><c r="XFD9"><v>1</v></c></row>' * 10_000): "5,000 columns",
    }
    found = outcomes([(Path(name), content) for content in cases], with_file(load))
    for outcome, cause in zip(found, cases.values(), strict=True):
        assert re.match(f"refused: {name} has more than .*{cause}", outcome)


def test_images_that_claim_too_much():
    load, (scan, atlas, mask, _) = images()
    cases = []
    for path in map(Path, (scan, atlas, mask)):
        pack, unpack = (gzip.compress, gzip.decompress) if path.suffix == ".gz" else (bytes, bytes)
        for shape in ((4, 400, 400, 400, 20_000), (3, 30_000, 30_000, 30_000), (3, 450, 450, 450)):
            cases.append((path, pack(with_field(unpack(path.read_bytes()), 40, f"<{len(shape)}h", *shape))))
    for (path, _), outcome in zip(cases, outcomes(cases, with_file(load)), strict=True):
        assert re.match(f"(?s)refused: .*{path}", outcome)
