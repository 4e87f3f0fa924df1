"""The report, as text and in a browser; tables for papers; and the Python API."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import fmri_cli
from fmri_cli.reporting import citations, tables
from fmri_cli.reporting.methods import Methods
from tests.helpers import ABIDE, SMALL, FakeAbide, options, run

SITE = "<script>alert(1)</script> & $x_1$ 100%"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# Runs in a page that frames the report at a phone's width, and writes what it finds into that page.
PROBE = """<iframe src="{address}" width="380" onload="
const page = this.contentDocument, images = [...page.images];
document.body.textContent = ['RESULT', images.length, images.filter(i => i.naturalWidth > 500).length,
  page.scripts.length, page.documentElement.scrollWidth - page.documentElement.clientWidth,
  this.contentWindow.performance.getEntriesByType('resource').length].join(' ')"></iframe>"""


def text_of(path):
    return html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", Path(path).read_text()))


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """A run with ids in its paths and exclusions, and its comparison with a run that failed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root := tmp_path_factory.mktemp("pages"))
        data = FakeAbide("data-50001", people=36)
        data.table.loc[data.ids[:12], "SITE_ID"] = SITE
        data.table.loc["50020", "func_mean_fd"] = 0.5
        data.save_table()
        data.write("50005", data.series("50003"))
        Path("50002.txt").write_text("\n".join(data.ids))
        keys = ["data.root=data-50001", "data.people=50002.txt", "model=linear", "cv.folds=3"]
        folder = root / run(*ABIDE, *keys, "connectivity=tangent", "out=runs/first")
        Path("runs/a.failed.json").write_text('{"overrides": [], "error": "50007 is damaged", "log": null}')
        fmri_cli.compare("runs", out="compared")
    return folder / "report.html", root / "compared/report.html"


def test_pages_answer_first_and_show_no_id(pages):
    found = fmri_cli.load_run(pages[0].parent)
    for page in pages:
        text = text_of(page)
        assert f"linear scores AUC {found.score()[0]:.3f} (95% interval" in text[:500]
        assert not re.search(r"500\d\d", text) and str(page.parents[1]) not in text
        assert SITE in text and "<script" not in page.read_text()
        assert re.search(r"same series as another scan\s+1\s", text)
        assert re.search(r"Listed by the source\s+36\s.*Analysed\s+34\s", text, re.DOTALL)
        for words in ("Within-site AUC", "Calibration", "by sex", "by age", "@inproceedings{varoquaux2010"):
            assert words in text


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize(("which", "images"), [(0, 4), (1, 5)])
def test_pages_show_their_figures_and_fit_a_phone(pages, which, images, tmp_path):
    Path("probe.html").write_text(PROBE.format(address=pages[which].as_uri()))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
    ]
    flags += [f"--user-data-dir={tmp_path / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [CHROMIUM, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert f"RESULT {images} {images} 0 0 0" in shown


def test_a_published_protocol_is_named_on_every_table():
    keys = ["model=linear", "protocol=published", "protocol.split=segment", "features.segments.count=3"]
    found = fmri_cli.load_run(run(*SMALL, *keys, "cv.folds=3", "baselines=[majority]", "data.classes=3"))
    page = (found.path / "report.html").read_text()
    mark = f"{found.facts['leaked_people']} test people were also in training"
    captions = re.findall(r'<p class="caption">(.*?)</p>', page)
    assert len(captions) == page.count("<table") > 5 and all(mark in caption for caption in captions)
    assert "Simulated data" in page and "Per segment" in page
    assert mark in Methods.of(found).plain and "training people only" not in page


@pytest.mark.usefixtures("no_figures")
def test_methods_state_what_was_used_and_not_what_was_tuned():
    keys = [
        "model=gcn",
        "cv=holdout",
        "train.epochs=1",
        "baselines=[]",
        "harmonize=combat",
        "connectivity=partial",
    ]
    methods = Methods.of(fmri_cli.load_run(run(*SMALL, *keys, "+tune.train.lr=[0.1,0.01]")))
    assert "ComBat (Johnson et al. 2007)" in methods.plain and "(Kipf and Welling 2017)" in methods.plain
    assert "We chose train.lr" in methods.plain and "learning rate" not in methods.plain
    assert r"~\cite{ledoit2004,marrelec2006}" in methods.latex and r"95\% intervals" in methods.latex
    cited = {key for keys in re.findall(r"\\cite\{(.*?)\}", methods.latex) for key in keys.split(",")}
    assert cited == set(re.findall(r"@\w+\{(\w+),", methods.bibtex))


def test_every_option_has_its_words_and_references():
    groups = {"data": citations.DATA, "model": citations.MODELS, "connectivity": citations.CONNECTIVITY}
    assert all(sorted(terms) == options(group) for group, terms in groups.items())
    for terms in (*groups.values(), citations.ATLASES):
        for key in (key for _, *keys in terms.values() for key in keys):
            assert re.fullmatch(rf"[\w .-]+ {key[-4:]}", citations.author_and_year(key))


def test_text_stays_text_in_tables():
    table = pd.DataFrame({"a_b": ["[1] =x|y\n*z* <b> 5% $ \\end", "_c--d"], "n": [0.12345, float("nan")]})
    tables.write_table(Path(), "t", table, caption="50% & more")
    assert Path("t.md").read_text().splitlines()[4:] == [
        r"| \[1\] =x\|y \*z\* \<b\> 5% \$ \\end | 0.123 |",
        r"| \_c--d |  |",
    ]
    latex = Path("t.tex").read_text()
    assert (
        r"{[}1{]} =x\textbar{}y {*}z{*} \textless{}b\textgreater{} 5\% \$ \textbackslash{}end & 0.123 \\"
        in latex
    )
    assert r"\caption{50\% \& more}" in latex and r"\_c-{}-d" in latex


@pytest.mark.usefixtures("no_figures")
def test_the_api_takes_keys_in_any_form_and_finds_its_run_again():
    out = Path("it's, é (1) ${x}")
    first = fmri_cli.run(*SMALL, "model=linear", "cv.folds=3", baselines=[], out=out)
    keys = {"cv": {"name": "kfold", "folds": 3}, "model": "linear", "baselines": (), "out": str(out)}
    second = fmri_cli.run(*SMALL, **keys)
    assert first.path == second.path == out.resolve() and first.facts["identity"] == second.facts["identity"]
    right = first.predictions["label"] == first.predictions["predicted"]
    assert first.score("accuracy")[0] == pytest.approx(right.mean()) and first.settings["cv.folds"] == 3
    with pytest.raises(fmri_cli.UserError, match="There is no model=nope"):
        fmri_cli.run(model="nope")
    with pytest.raises(fmri_cli.UserError, match=r"no run\.json"):
        fmri_cli.load_run(".")
