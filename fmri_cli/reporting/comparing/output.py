"""A comparison's files, and its lines on the terminal."""

from pathlib import Path

import pandas as pd

from fmri_cli import __version__
from fmri_cli.core.assistant import delegate
from fmri_cli.core.files import write_bytes, write_csv, write_json
from fmri_cli.reporting import tables
from fmri_cli.reporting.comparing import text
from fmri_cli.reporting.comparing.comparison import Comparison
from fmri_cli.reporting.ownership import check_ours
from fmri_cli.reporting.terminal import Terminal

RECORD = "comparison.json"
FILES = (*(f"comparison.{suffix}" for suffix in ("csv", "md", "tex", "png", "pdf")), "report.html")
FILES += ("pairs.csv", "problems.csv")
_ROWS_SHOWN = 30
_GROUPS_SHOWN = 8


def write_comparison(comparison: Comparison, folder: Path) -> None:
    """An earlier comparison is replaced, and nothing else is."""
    check_ours(folder, RECORD, "comparison", FILES)
    record = {
        "identity": "comparison",
        "fmri-run": __version__,
        "runs": list(map(str, comparison.found.paths)),
    }
    write_json(folder / RECORD, record | comparison.options.model_dump())
    write_csv(folder / "comparison.csv", comparison.table)
    write_csv(folder / "pairs.csv", comparison.pairs)
    write_csv(folder / "problems.csv", comparison.problems)
    for advice in (advice for advice in comparison.advice.values() if advice.people):
        write_csv(folder / advice.file, pd.DataFrame({"person": advice.people}))
    shown = [text.leaderboard(comparison, board) for board in comparison.boards]
    for suffix, form in (("md", tables.markdown), ("tex", tables.latex)):
        parts = [form(board.table, board.title, board.notes) for board in shown]
        write_bytes(folder / f"comparison.{suffix}", "\n".join(parts).encode())
    delegate("fmri_cli.reporting.comparing.page:write_figure_and_page", comparison, shown, folder)()


def show_comparison(comparison: Comparison, folder: Path, terminal: Terminal) -> None:
    said: set[str] = set()
    for board in comparison.boards[:_GROUPS_SHOWN]:
        shown, marks = text.leaderboard(comparison, board, folder), board.group.marks
        more = len(shown.table) - _ROWS_SHOWN
        notes = [f"and {more} more rows"] * (more > 0) + [n for n in shown.notes if n not in {*said, *marks}]
        terminal.show_table("\n".join([shown.title, *marks]), shown.table[:_ROWS_SHOWN], notes)
        said.update(note for note in notes if not note.startswith("Not paired"))
    if len(comparison.boards) > _GROUPS_SHOWN:
        terminal.note(f"\nand {len(comparison.boards) - _GROUPS_SHOWN} more groups")
    for problem in comparison.found.problems:
        terminal.note(f"\n{problem.state.capitalize()}: {problem.path}\n  {problem.cause}")
        if problem.log:
            terminal.note(f"  Log: {problem.log}")
    terminal.note(f"\n{text.answer(comparison)}\nTables, figure and report.html: {folder}")
