"""What the adapters of public releases share: keys that take a list, and reporting bad motion files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import pandas as pd
from pydantic import AfterValidator, Field

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.settings import ONE_OR_LIST
from fmri_cli.data.exclusions import damaged
from fmri_cli.data.source import Source

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    ONE_OR_LIST,
    AfterValidator(lambda values: tuple(dict.fromkeys(values))),
    Field(min_length=1),
]


class Release(Source):
    def report_damage(self, scans: pd.DataFrame, causes: Mapping[str, tuple[Path, str]]) -> pd.DataFrame:
        """Treat bad motion files as `data.damaged` treats series. `causes` is by scan."""
        bad = scans["scan"].isin(list(causes)) & (scans["reason"] == "")
        if bad.any() and self.damaged == "stop":
            lines = ["{}: {}".format(*causes[scan]) for scan in scans.loc[bad, "scan"]]
            raise UserError(
                f"{len(lines)} of the motion files cannot be used. Get them again, or leave their scans out "
                "with data.damaged=exclude.\n  " + some(lines, 1000, "\n  ")
            )
        return damaged(scans, {scan: cause for scan, (_, cause) in causes.items()})
