"""Tables compile, and fit on the page."""

import shutil
import subprocess
from pathlib import Path

import pytest

from fmri_cli.reporting.latex import latex_table, latex_text

TEXTS = [
    'my_model 50% & #1 $x {a} [b] *c ~ ^ \\ <> | ` "q" -- ,,',
    "Zu\u0308rich São Łódź Śląsk Þór «x» Hà Nội",
    "Москва 北京 \N{BRAIN}",
    "age \u2265 18, \u03b1 = 0.05, 5 \u00b5m \u00b1 1\u2009s\x07\u200b",
    *("".join(map(chr, range(start, start + 32))) for start in (*range(0, 0x220, 32), 0x2000, 0x2020)),
]


def test_text_keeps_what_it_can():
    assert latex_text("Zu\u0308rich \u2265 5%\u200b") == r"Zürich $\geq$ 5\%"
    assert latex_text("Nội") == r"N\ifdefined\Umathchar{}ộ\else{}o\fi{}i"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_text_compiles_and_a_large_table_fits():
    texts = [" ".join(text.split()) for text in TEXTS]
    tables = [latex_table([[text, "b"], [text, "1"]], text) for text in texts]
    for columns in (2, 12):
        tables.append(latex_table([["0.712 (0.680-0.744), n=120"] * columns] * 100, "A note. " * 70))
    needs = tables[0].splitlines()[0].removeprefix("% Needs")
    body = "\\clearpage\n".join(tables)
    Path("all.tex").write_bytes(
        rf"\documentclass{{article}}{needs}\begin{{document}}{body}\end{{document}}".encode()
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "all.tex"], capture_output=True, timeout=120
    )
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log
    assert "too large" not in log and "in alignment" not in log
    assert body.count("0.712") == 100 * 14 + 3 * 2 + 4 * 12  # each further page repeats the headings
