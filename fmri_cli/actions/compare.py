"""`action=compare`: rank runs and test their differences. Nothing is fitted, so torch is never imported."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from omegaconf import DictConfig
from pydantic import Field

from fmri_cli.actions.sections import own_settings
from fmri_cli.config import compose
from fmri_cli.core.hashing import digest
from fmri_cli.core.settings import ONE_OR_LIST, Settings, UserPath
from fmri_cli.reporting.comparing.board import Options
from fmri_cli.reporting.comparing.comparison import Comparison
from fmri_cli.reporting.comparing.output import show_comparison, write_comparison
from fmri_cli.reporting.comparing.search import search
from fmri_cli.reporting.terminal import Terminal


class _Places(Settings):
    runs: Annotated[tuple[UserPath, ...], ONE_OR_LIST, Field(min_length=1)]
    out: UserPath | None


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    """Returns the folder of tables and figures. In a `sweep`, `out` is the folder's parent."""
    return compare(config, sweep=sweep)[1]


def compare(config: DictConfig, *, sweep: bool = False) -> tuple[Comparison, Path]:
    places, options = own_settings(config, _Places), own_settings(config, Options)
    paths = [path.resolve() for path in places.runs]
    name = f"{paths[0].stem}-{digest(list(map(str, paths)), options.model_dump())[:10]}"
    folder = places.out if places.out and not sweep else (places.out or Path("outputs/compare")) / name
    return compare_folders(places.runs, folder, options), folder


def compare_folders(paths: Sequence[Path], out: Path, options: Options | None = None) -> Comparison:
    """Compare what lies under `paths`, print the leaderboard, and write it to `out`."""
    options = options or own_settings(compose(["action=compare"]), Options)
    comparison = Comparison.of(search(paths), options)
    write_comparison(comparison, out)
    show_comparison(comparison, out, Terminal())
    return comparison
