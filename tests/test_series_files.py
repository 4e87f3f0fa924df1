"""One series file: every format gives the same values, and damage is named."""

import gzip
import io
import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel import cifti2
from scipy.io import savemat
from scipy.sparse import eye_array

from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.data import series as module
from fmri_cli.data.series import DamagedFile, SeriesFile, cached, parse, parse_matrix

SERIES = np.random.default_rng(0).normal(size=(20, 6)).round(4)
NAMES = ("Insula, left", "Insula, right", "Précuneus", "ACC", "PCC", "V1 left")
TABLE = pd.DataFrame(SERIES, columns=NAMES)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def text(values=SERIES, **options):
    return written(lambda file: np.savetxt(file, values, **{"fmt": "%.4f"} | options))


def npy(values=SERIES):
    return written(lambda file: np.save(file, values))


def mat(**variables):
    return written(lambda file: savemat(file, variables, do_compression=True))


def mat_hdf5(values=SERIES):
    def write(file):
        with h5py.File(file, "w", userblock_size=512) as content:
            content["ts"] = values.T

    return b"MATLAB 7.3 MAT-file".ljust(512) + written(write)[512:]


def cifti(values=SERIES, first=None):
    masks = np.eye(values.shape[1], dtype=bool)
    parcels = cifti2.ParcelsAxis.from_brain_models(
        [(f"p{i}", cifti2.BrainModelAxis.from_mask(mask, "cortex_left")) for i, mask in enumerate(masks)]
    )
    axes = (parcels if first == "parcels" else cifti2.SeriesAxis(0, 0.8, len(values)), parcels)
    return cifti2.Cifti2Image(values, axes).to_bytes()


def replaced(row, column, cell):
    cells = TABLE.astype(object)
    cells.iloc[row, column] = cell
    return cells.to_csv(index=False, header=False, sep="\t").encode()


FORMS = {
    "spaces": text(),
    "aligned": text(fmt="%12.4f"),
    "exponents": text(fmt="%.7e", delimiter="\t"),
    "DPABI text": text(fmt="%16.7e\t", delimiter=""),
    "ABIDE": text(delimiter="\t", header="\t#".join("123456"), comments="#"),
    "C-PAC": text(delimiter=",", header="Mean_1,Mean_2"),
    "comma and space": text(delimiter=", "),
    "names": TABLE.to_csv(index=False).encode(),
    "names and index": TABLE.to_csv().encode(),
    "numeric header": pd.DataFrame(SERIES).to_csv(index=False, sep="\t").encode(),
    "numeric header and index": pd.DataFrame(SERIES).to_csv().encode(),
    "numeric header and named index": pd.DataFrame(SERIES).rename_axis("frame").to_csv().encode(),
    "header of label codes": text(header="2001 2002 2101 9170 2102 2111", comments=""),
    "header of floats": text(np.vstack([np.arange(1, 7), SERIES])),
    "time column": TABLE.set_index(pd.Index(np.arange(20) * 0.72, name="time")).to_csv().encode(),
    "R": b'"a" "b" "c" "d" "e" "f"\n'
    + b"".join(b'"%d" %b\n' % row for row in enumerate(text().splitlines(), 1)),
    "AFNI": TABLE.set_index([["a.nii"] * 20, [f"{i}[?]" for i in range(20)]]).to_csv(sep="\t").encode(),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=",").encode(),
    "decimal commas and spaces": text().replace(b".", b","),
    "Windows": ("My scan\r\n\r\n" + TABLE.to_csv(index=False, lineterminator="\r\n\r\n")).encode("utf-8-sig"),
    "Unicode text": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "no last line end": text().rstrip(),
    "npy": npy(),
    "npy by column, big-endian": npy(np.asfortranarray(SERIES.astype(">f8"))),
    "mat": mat(ts=SERIES, tr=2.0, ids=np.arange(6), name="x"),
    "DPABI": mat(ROISignals=SERIES, other=SERIES.T),
    "mat 7.3": mat_hdf5(),
    "ptseries": cifti(),
    "ptseries.gz": gzip.compress(cifti()),
    "mat, uncompressed, among other kinds": written(
        lambda file: savemat(file, {"about": {"tr": 2}, "ts": SERIES, "z": 1j, "links": eye_array(3)})
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(form):
    np.testing.assert_array_equal(parse(FORMS[form]), SERIES.astype(np.float32), strict=True)


def test_region_names_are_kept_from_a_header_or_a_first_column():
    across, down = parse_matrix(FORMS["decimal commas"]), parse_matrix(TABLE.T.to_csv().encode())
    assert (across.names, across.region_axis, down.names, down.region_axis) == (NAMES, 1, NAMES, 0)
    np.testing.assert_array_equal(down.values.T, across.values)
    assert parse_matrix(TABLE.set_axis([f"V{i}" for i in range(6)], axis=1).to_csv().encode()).names == ()


@pytest.mark.parametrize("first", [0, 100])
def test_a_first_frame_of_whole_numbers_is_a_frame(first):
    whole = np.random.default_rng(0).permutation(120).reshape(20, 6)
    level = np.vstack([np.full(6, first), SERIES])
    np.testing.assert_array_equal(parse(text(whole, fmt="%d")), whole)
    assert parse(text(level, fmt="%g")).shape == (21, 6)


@pytest.mark.parametrize("word", ["n/a", "nan", "NaN", "NA", "#N/A", ""])
@pytest.mark.parametrize("region", [0, 2, 5])
def test_a_region_without_data_keeps_its_column(word, region):
    table = TABLE.assign(**{NAMES[region]: np.nan})
    np.testing.assert_array_equal(
        parse(table.to_csv(index=False, na_rep=word, sep="\t").encode()), table.to_numpy(np.float32)
    )


CORRELATIONS = TABLE.corr()
DAMAGED = {
    "empty": (b"", "no values"),
    "web page": (b"<html>Please log in</html>", "not a table of numbers"),
    "header only": (b"File\tSub-brick\tMean_1\n", "not a table of numbers"),
    "cut mid-row": (text()[:-20], "cut off: line 20 has 4 values"),
    "cut in the last value": (text()[:-3], "cut off inside the last value"),
    "long row": (replaced(4, 1, "1|2").replace(b"|", b"\t"), "line 5 has 7 values"),
    "word": (replaced(0, 2, "oops"), "line 1 has 'oops'"),
    "spreadsheet error": (replaced(3, 0, "#DIV/0!"), "line 4 has '#div/0!'"),
    "gap": (replaced(3, 2, ""), "missing values: 1, the first in row 4, column 3"),
    "infinite": (replaced(3, 2, "-Inf"), "infinite values: 1, the first in row 4, column 3"),
    "too large for float32": (replaced(3, 2, "1e99"), "infinite"),
    "thousands": (replaced(3, 2, "1,234"), "both commas and points"),
    "one region": (text(SERIES[:, :1]), "2 regions"),
    "matrix": (text(CORRELATIONS), "connectivity"),
    "labelled matrix": (CORRELATIONS.to_csv().encode(), "connectivity"),
    "Fisher z": (npy(np.where(np.eye(6), np.inf, CORRELATIONS)), "connectivity"),
    "triangle": (npy(np.triu(CORRELATIONS)), "connectivity"),
    "pconn": (cifti(CORRELATIONS.to_numpy(), "parcels"), "not a series of parcels"),
    "three axes": (npy(np.zeros((4, 5, 6))), "two axes"),
    "complex": (npy(SERIES * 1j), "not real numbers"),
    "two matrices": (mat(a=SERIES, b=SERIES), "a, b; name the series with data.variable"),
    "too many regions": ((b"1 " * 2100 + b"\n") * 2100, "2,000 regions"),
    "too many frames": (b"1 2\n" * 100_000, "20,000 frames"),
    "endless line": (b"1 " * 1_000_000, "limit"),
    "huge by its header": (npy().replace(b"(20, 6), }" + b" " * 8, b"(999999, 99999), }"), "limits"),
    **{
        f"cut {form}": (FORMS[form][:-90], "cut off")
        for form in ("npy", "mat 7.3", "ptseries", "ptseries.gz")
    },
    "cut mat": (mat(ts=SERIES)[:-90], "cut off"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_damage_is_named(kind):
    content, cause = DAMAGED[kind]
    with pytest.raises(DamagedFile, match=cause):
        parse(content)


@pytest.mark.parametrize("parcels_first", [False, True])
def test_cifti_values_and_names_equal_nibabels(parcels_first):
    valid = cifti2.Cifti2Image.from_bytes(cifti())
    axes = [valid.header.get_axis(axis) for axis in (0, 1)][:: -1 if parcels_first else 1]
    image = cifti2.Cifti2Image(
        SERIES.T if parcels_first else SERIES, axes, dtype="int16"
    )  # which scales them
    matrix, expected = (
        parse_matrix(image.to_bytes()),
        cifti2.Cifti2Image.from_bytes(image.to_bytes()).get_fdata(),
    )
    np.testing.assert_allclose(matrix.values, expected.T if parcels_first else expected, rtol=1e-6)
    assert matrix.names == tuple(f"p{number}" for number in range(6))


def test_a_variable_is_chosen_by_name():
    np.testing.assert_array_equal(parse(mat(a=SERIES, b=-SERIES), "b"), -SERIES.astype(np.float32))


def test_nothing_is_unpickled():
    class Leaves:
        def __reduce__(self):
            return Path("unpickled").touch, ()

    for content in (npy(np.full((4, 3), Leaves())), pickle.dumps(Leaves()), pickle.dumps(Leaves(), 0)):
        with pytest.raises(DamagedFile):
            parse(content)
    assert not Path("unpickled").exists()


def test_unpacking_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(module, "MAX_SERIES_BYTES", 1000)
    with pytest.raises(DamagedFile, match="limit"):
        parse(gzip.compress(b"1 2\n" * 1000))


@settings(max_examples=150)
@given(
    shape=st.tuples(st.integers(3, 30), st.integers(2, 12)),
    scale=st.sampled_from([1e-6, 1, 1e4]),
    separator=st.sampled_from("\t,; "),
    decimal=st.sampled_from(".,"),
    header=st.sampled_from(["none", "names", "numbers"]),
    index=st.booleans(),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_dialect_round_trips(shape, scale, separator, decimal, header, index, line_end, encoding):
    values = np.random.default_rng(shape).normal(size=shape) * scale
    table = pd.DataFrame(values).add_prefix("région_" * (header == "names"))
    content = table.to_csv(
        sep=separator, decimal=decimal, header=header != "none", index=index, lineterminator=line_end
    )
    np.testing.assert_array_equal(parse(content.encode(encoding)), values.astype(np.float32))


@settings(max_examples=200)
@given(form=st.sampled_from(list(FORMS)), cut=st.floats(0, 1))
def test_a_cut_file_is_refused_or_gives_only_true_frames(form, cut):
    try:
        values = parse(FORMS[form][: int(cut * len(FORMS[form]))])
    except DamagedFile:
        return
    true = SERIES[: len(values)].astype(np.float32)
    np.testing.assert_array_equal(values.flat[:-1], true.flat[:-1])  # the last may have lost digits


@settings(max_examples=200)
@given(form=st.sampled_from(list(FORMS)), place=st.floats(0, 1), junk=st.binary(min_size=1, max_size=6))
def test_corrupt_bytes_never_crash_the_reader(form, place, junk):
    start = int(place * len(FORMS[form]))
    try:
        values = parse(FORMS[form][:start] + junk + FORMS[form][start + len(junk) :])
    except DamagedFile as error:
        assert str(error)
    else:
        assert values.ndim == 2 and values.dtype == np.float32 and not np.isinf(values).any()


def test_the_cache_serves_an_unchanged_file_and_notices_a_changed_one(monkeypatch):
    path, cache = Path("scan"), Cache(Path("cache"), 1e9, Progress())
    path.write_bytes(npy())
    SeriesFile(path).read(cache)
    with monkeypatch.context() as patch:
        patch.setattr(module, "parse_matrix", None)
        np.testing.assert_array_equal(SeriesFile(path).read(cache), SERIES.astype(np.float32))
    before = path.stat()
    while (
        path.stat().st_ctime_ns == before.st_ctime_ns
    ):  # the same size and modification time, as `cp -p` leaves
        path.write_bytes(npy(-SERIES))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(SeriesFile(path).read(cache), -SERIES.astype(np.float32))


def test_a_computed_series_follows_its_files_and_settings():
    files, cache, made = [Path("a"), Path("b")], Cache(Path("cache"), 1e9, Progress()), []
    for file in files:
        file.write_text("1")

    def get(setting):
        return cached(cache, files, setting, lambda: made.append(1) or np.full((3, 2), len(made)))[0, 0]

    assert [get("x"), get("x"), get("y")] == [1, 1, 2]
    files[1].write_text("22")
    assert get("x") == 3


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("pattern", "shape", "first"),
    [
        ("xcp_d/*timeseries.tsv", (100, 19), -0.014440583996474743),
        ("giga_connectome/*run-01*timeseries.tsv", (180, 100), 0.13859974),
        ("halfpipe/sub-10159*timeseries.tsv", (152, 434), 8887.8768237074),
        ("dpabi/SCZ/*.mat", (150, 116), 1.0892200464978887),
        ("cifti/test.ptseries.nii", (5, 281), -0.03380473),
        ("*cc200_TCs.1D", (232, 190), 0.408646),
    ],
)
def test_real_pipeline_outputs(real_data, pattern, shape, first):
    values = parse(next((real_data / "samples").glob(pattern)).read_bytes())
    assert (values.shape, values[0, 0]) == (shape, np.float32(first))
