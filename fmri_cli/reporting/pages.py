"""Self-contained HTML pages: no script, no request, and every text escaped."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
import pandas as pd

from fmri_cli import __version__
from fmri_cli.core.files import write_bytes
from fmri_cli.reporting.tables import cells


@dataclass(frozen=True)
class Bars:
    """A last column for a table, which draws each row's `(value, low, high)` on one scale."""

    heading: str
    estimates: Sequence[Sequence[float]]
    reference: float  # where the dotted line goes

    def places(self) -> tuple[float, list[list[float] | None]]:
        """The reference and the rows, in percent of the column's width."""
        rows = pd.DataFrame(list(self.estimates), columns=range(3), dtype=float).ffill(axis=1)
        low, high = min(self.reference, rows.min(axis=None)), max(self.reference, rows.max(axis=None))
        scale = 92 / (high - low or 1)
        placed = (4 + scale * (rows - low)).round(1).to_numpy().tolist()
        return round(4 + scale * (self.reference - low), 1), [None if pd.isna(r[0]) else r for r in placed]


@dataclass(frozen=True)
class Table:
    table: pd.DataFrame
    caption: str = ""
    bars: Bars | None = None


@dataclass(frozen=True)
class Image:
    png: bytes
    caption: str

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Code:
    """Text to copy. With a `summary`, it is folded away under that."""

    text: str
    summary: str = ""


Block = str | Table | Image | Code  # text is a paragraph; images in a row stand side by side


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_page(
    path: Path, title: str, answer: str, sections: Sequence[Section], marks: Sequence[str] = ()
) -> None:
    """The page opens with `answer`. The `marks` are warnings that hold for all of it."""
    sections = [section for section in sections if section.blocks]
    page = _template().render(title=title, answer=answer, sections=sections, marks=marks, version=__version__)
    write_bytes(path, page.encode())


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fmri_cli.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cells": cells, "kind": lambda block: type(block).__name__}
    return environment.get_template("page.html")
