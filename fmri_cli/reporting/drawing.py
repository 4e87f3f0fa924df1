"""What a run's figures show, as plain data that another process can draw. Imports no matplotlib."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fmri_cli.core.assistant import delegate
from fmri_cli.models.history import History


@dataclass(frozen=True)
class Drawing:
    title: str
    classes: Sequence[str]
    levels: Mapping[str, pd.DataFrame]  # the model's predictions, for each confusion matrix
    predictions: Mapping[str, pd.DataFrame]  # by model, per person
    histories: Sequence[History]

    def start(self, folder: Path) -> Callable[[], None]:
        """The figures are in `folder` once the returned function has been called."""
        return delegate("fmri_cli.reporting.figures:write_figures", self, folder)
