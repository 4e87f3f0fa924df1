"""Writing one table's files, and the page that holds them all."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from fmri_cli.core.errors import UserError
from fmri_cli.papers import descriptions, results
from fmri_cli.papers.declaration import Paper
from fmri_cli.papers.evidence import PLURAL, Evidence, Variant
from fmri_cli.papers.lines import Line, frames
from fmri_cli.reporting import pages
from fmri_cli.reporting.tables import write_table

PAGE = "index.html"
_LINES: dict[str, Callable[[Evidence], list[Line]]] = {
    "scores": results.score_lines,
    "roc": results.score_lines,
    "confusion": results.confusion_lines,
    "tests": results.comparison_lines,
}
_DESCRIPTIONS: dict[str, Callable[[Evidence], pd.DataFrame]] = {
    "cohort": descriptions.cohort,
    "folds": descriptions.folds,
    "sites": descriptions.sites,
    "settings": descriptions.settings,
    "sizes": descriptions.sizes,
}
_GUIDE = (
    "Each result has four columns: the paper's number; ours under the paper's protocol, as we read it; ours "
    "under the strict protocol; and the paper's protocol with the labels shuffled between people, which is "
    'what it scores without any signal. The last three share the paper\'s recipe. "Not available" means that '
    "our copy of the paper does not have the number."
)


def write_item(evidence: Evidence, folder: Path) -> list[pages.Block]:
    """Write a table's or figure's files. Returns its part of the page."""
    kind = evidence.table.kind
    if kind == "text":
        return list(evidence.notes)
    if kind == "analysis":
        return [*_analysis(evidence, folder), *evidence.marks, *evidence.notes]
    blocks: list[pages.Block] = []
    if kind in _LINES:
        lines = _LINES[kind](evidence)
        full, shown = frames(evidence, lines)
        if evidence.table.figure or kind == "roc":
            from fmri_cli.papers.plots import write_figure  # matplotlib takes a while to import

            blocks.append(
                pages.Image(write_figure(evidence, lines, folder).read_bytes(), evidence.table.title)
            )
    else:
        full = _DESCRIPTIONS[kind](evidence)
        shown = full.assign(Data=evidence.data_label) if evidence.data_label and kind != "settings" else full
    notes = [*evidence.marks, *_key(evidence), *evidence.notes]
    full = full.assign(marks=" ".join(evidence.marks))
    write_table(folder, evidence.name, full, shown=shown, caption=f"{evidence.title}.", notes=notes)
    return [*blocks, pages.Table(shown), *notes]


def _key(evidence: Evidence) -> list[str]:
    """How to read the table."""
    said = [f"The paper's column is from {evidence.citation}."] * (evidence.name in evidence.paper.reported)
    if evidence.table.kind in (*_LINES, "sizes"):
        units = " or ".join(dict.fromkeys(PLURAL[row.level] for row in evidence.rows))
        scale = "are percentages, and " * evidence.paper.percent
        said.append(f"Ours {scale}have 95% intervals; n counts tested {units}.")
    if evidence.table.kind in _LINES:
        said.append("Test people in training are given for real / shuffled labels, where they differ.")
    if evidence.paper.floor and evidence.table.kind == "scores":
        said.append("The largest class's share is given for each of our columns, where they differ.")
    return [" ".join(said)] if said else []


def _analysis(evidence: Evidence, folder: Path) -> list[pages.Block]:
    try:
        function = resolve_name(evidence.table.function or "")
    except (ImportError, AttributeError, ValueError):
        raise UserError(f"There is no function {evidence.table.function}.") from None
    run = evidence.runs[0]["strict"].run
    files = function(run.path, folder / evidence.name, " ".join(evidence.marks).removesuffix("."))
    return [
        pages.Image(file.read_bytes(), f"{evidence.name}/{file.name}")
        for file in files
        if file.suffix == ".png"
    ]


def write_index(
    folder: Path,
    paper: Paper,
    variant: Variant,
    made: Mapping[str, Sequence[pages.Block]],
    skipped: Mapping[str, str],
    command: str,
) -> Path:
    """`skipped` has the reasons, by table."""
    status = dict.fromkeys(made, "made") | dict.fromkeys(skipped, "skipped")
    status |= {name: "nothing to make" for name in made if paper.tables[name].kind == "text"}
    contents = [
        (name, table.title, status.get(name, "not asked for")) for name, table in paper.tables.items()
    ]
    listing = pages.Table(pd.DataFrame(contents, columns=["Files", "Table or figure", "Status"]))
    about: list[pages.Block] = [
        paper.citation,
        paper.note,
        paper.caveat,
        _GUIDE,
        listing,
        "runs.csv has each run's own command.",
        pages.Code(command),
    ]
    sections = [pages.Section("About", [block for block in about if block != ""])]
    for name, table in paper.tables.items():
        why: list[pages.Block] = ["Skipped.", pages.Code(skipped[name])] if name in skipped else []
        sections.append(pages.Section(table.title, made.get(name, why)))
    count = sum(word == "made" for word in status.values())
    answer = f"Tables and figures made: {count}." + f" Skipped: {len(skipped)}." * bool(skipped)
    swapped = [f"DATA: these runs use {variant.data}."] * bool(variant.data)
    pages.write_page(folder / PAGE, f"{paper.title}, reproduced", answer, sections, variant.marks + swapped)
    return folder / PAGE
