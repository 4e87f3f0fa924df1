"""Sheets as people save them, and the file of ids."""

import csv
import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmri_cli.core.errors import UserError
from fmri_cli.data import sheet_rows
from fmri_cli.data.people import read_people
from fmri_cli.data.sheets import read_sheet

CLEAN = """person,label,site,age,sex
007,control,Zürich,20.5,F
010,patient,Köln,31.25,M
011,control,Zürich,,F
012,control,Zürich,40,M
"""
FORMS = {
    "clean": CLEAN.encode(),
    "German Excel": CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": ("Study 1, by site; final\nsep=,\n\n" + CLEAN).encode(),
    "blank rows and notes": CLEAN.replace("\n", "\n\n,,,,\n# checked\n").encode(),
    "stray spaces": CLEAN.replace(",", " ,\N{NO-BREAK SPACE}").encode(),
    "letter case": CLEAN.replace("person,label", "Person,LABEL")
    .replace("007,control", "007,Control")
    .encode(),
    "two-character accent": CLEAN.replace("ö", "o\u0308").encode(),
    "quoted decimal commas": CLEAN.replace("20.5", '"20,5"').replace("31.25", '"31,25"').encode(),
    "words": CLEAN.replace(",F", ",female").replace(",M", ",Male").replace(",,", ",n/a,").encode(),
    "two sheets joined": CLEAN.replace("011", CLEAN.splitlines()[0] + "\n011").encode(),
}


def sheet_of(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return read_sheet(Path("my.csv"), ["person", "label"], content=content, **options)


def workbook(**worksheets):
    book = openpyxl.Workbook()
    for title, rows in worksheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
        for cell in page["A"]:
            cell.number_format = "000"
    book.save(file := io.BytesIO())
    return file.getvalue()


def assert_is_clean(sheet):
    assert list(sheet.ids("person")) == ["007", "010", "011", "012"]
    assert list(sheet.words("label")) == ["control", "patient", "control", "control"]
    assert list(sheet.words("site")) == ["Zürich", "Köln", "Zürich", "Zürich"]
    assert list(sheet.sexes("sex")) == ["female", "male"] * 2
    np.testing.assert_array_equal(sheet.numbers("age"), [20.5, 31.25, np.nan, 40])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_sheet(form):
    assert_is_clean(sheet_of(FORMS[form]))


def test_a_workbook_reads_as_excel_shows_it():
    table = pd.read_csv(io.StringIO(CLEAN)).astype(object)
    rows = [["My study"], [], list(table), *table.where(table.notna(), None).to_numpy().tolist()]
    assert_is_clean(sheet_of(workbook(notes=[["read me"]], people=rows)))
    both = workbook(old=rows[:4], new=rows)
    assert_is_clean(sheet_of(both, worksheet="New"))
    with pytest.raises(UserError, match="several worksheets that fit: old, new"):
        sheet_of(both)
    with pytest.raises(UserError, match=r"not a readable \.xlsx"):
        sheet_of(both[:-200])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "no row of headings"),
        (CLEAN[:-6], "cut off: its last row, 5"),
        (CLEAN.replace("20.5", "20,5"), "row 2 has more cells"),
        (CLEAN.replace("Köln", '"Köln'), "quote that opens in row 3"),
        (CLEAN.replace("012,control,Zürich", '012,control,"Zürich'), "quote that opens in row 5"),
        (CLEAN.replace("20.5", "about 20"), "age must be a number, or empty, but row 2 has 'about 20'"),
        (CLEAN.replace("20.5", "inf"), "row 2 has 'inf'"),
        (CLEAN.replace("20.5", '"1,234"'), "thousands or three decimals, but row 2"),
        (CLEAN.replace("010", ""), "person must not be empty, but row 3"),
        (CLEAN.replace(",M", ",1"), "sex must be female, male or empty, but row 3 has '1', row 5"),
        (CLEAN.replace("site", "Age"), "2 columns called age"),
        (b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
        ("person,label\n" + "1,a\n" * 101_000, "more than 100,000 rows"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_ambiguous_is_named(content, message):
    with pytest.raises(UserError, match=f"my.csv.*{message}"):
        sheet = sheet_of(content)
        sheet.ids("person"), sheet.numbers("age"), sheet.sexes("sex")


def test_a_workbook_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(sheet_rows, "MAX_SHEET_BYTES", 10_000)
    with pytest.raises(UserError, match="limit"):
        sheet_of(workbook(a=[["person", "label"], ["x" * 20_000, "a"]]))


CELL = st.text("abé漢Ж09 ,;\t\"'=|-", max_size=8).map(lambda text: f"x{text}y")


@settings(max_examples=150)
@given(
    rows=st.lists(st.lists(CELL, min_size=3, max_size=3), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_round_trips(rows, delimiter, quoting, line_end, encoding):
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerows([["person", "label", "note"], *rows])
    assert sheet_of(file.getvalue().encode(encoding)).table.to_numpy().tolist() == rows


@settings(max_examples=150)
@given(form=st.sampled_from(list(FORMS)), start=st.integers(0, 150), junk=st.binary(max_size=6))
def test_corrupt_bytes_never_crash_the_reader(form, start, junk):
    try:
        sheet = sheet_of(FORMS[form][:start] + junk + FORMS[form][start + 3 :])
        assert len(sheet.numbers("age")) == len(sheet.words("label")) == len(sheet.sexes("sex"))
    except UserError as error:
        assert "my.csv" in str(error)


@pytest.mark.parametrize(
    "content",
    [
        b"007\n010\n",
        b"\xef\xbb\xbf# my people\r\n7\r\n\r\n 10 \r\n",
        b"7, 10",
        b"sub-007 sub-010\n",
        b"Chosen\nage;SUB_ID\n11;7.0\n12;10.0\n",
        workbook(ids=[["Person"], [7], [10]]),
        workbook(ids=[[7], [10]]),
    ],
    ids=range(7),
)
def test_a_file_of_ids_in_any_form(content):
    (path := Path("ids")).write_bytes(content)
    assert read_people(path, ["007", "010", "011", "012"]) == {"007", "010"}


def test_an_unknown_id_is_named():
    (path := Path("ids.txt")).write_text("7\n99\n")
    with pytest.raises(UserError, match=r"data.people: ids.txt names people .*: 99"):
        read_people(path, ["007"])
