"""One table as CSV, Markdown and LaTeX. Whatever a cell holds stays text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fmri_cli.core.files import write_bytes, write_csv
from fmri_cli.reporting.latex import latex_table


def cell(value: Any) -> str:
    """A value for reading: three decimals, one line, and nothing for what is missing."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())


def estimate(value: float, low: float, high: float, *, signed: bool = False) -> str:
    """`0.712 (0.680-0.744)` or, for a difference, `+0.020 (-0.011 to +0.051)`."""
    if pd.isna(value):
        return "undefined"
    form, joint = ("{:+z.3f}", " to ") if signed else ("{:.3f}", "-")
    return form.format(value) + ("" if pd.isna(low) else f" ({form.format(low)}{joint}{form.format(high)})")


def p_value(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def typed(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(typed, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The headings, then the rows."""
    return [[cell(value) for value in row] for row in (table.columns, *table.astype(object).to_numpy())]


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=[\s#])", r"\\\g<0>", text)


def markdown(table: pd.DataFrame, caption: str = "", notes: Sequence[str] = ()) -> str:
    rows = [[markdown_text(text) for text in row] for row in cells(table)]
    rows.insert(1, ["---"] * len(table.columns))
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    parts = [markdown_text(cell(caption)), body, *(markdown_text(cell(note)) for note in notes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(table: pd.DataFrame, caption: str = "", notes: Sequence[str] = ()) -> str:
    """The notes go into the caption, so that they cannot be parted from the numbers."""
    return latex_table(cells(table), cell(" ".join([caption, *notes])))


def write_table(
    folder: Path,
    name: str,
    table: pd.DataFrame,
    *,
    shown: pd.DataFrame | None = None,
    caption: str = "",
    notes: Sequence[str] = (),
) -> None:
    """`<name>.csv` holds `table` in full. `<name>.md` and `<name>.tex` hold `shown`, if that is given."""
    shown = table if shown is None else shown
    write_csv(folder / f"{name}.csv", table)
    write_bytes(folder / f"{name}.md", markdown(shown, caption, notes).encode())
    write_bytes(folder / f"{name}.tex", latex(shown, caption, notes).encode())
