"""`action=reproduce`: make every run that a paper's tables need, once, and then its tables and figures."""

import platform
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import joblib
import pandas as pd
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fmri_cli.actions.experiment import Experiment
from fmri_cli.actions.paper_commands import Command, Commands
from fmri_cli.actions.paper_runs import Runs
from fmri_cli.actions.recipes import Name
from fmri_cli.actions.sections import own_settings, resolve
from fmri_cli.config import CONF
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.files import write_csv, write_json
from fmri_cli.core.hashing import digest
from fmri_cli.core.settings import ONE_OR_LIST, Settings, UserPath
from fmri_cli.papers.declaration import Column, Paper, Row
from fmri_cli.papers.evidence import Evidence, Variant
from fmri_cli.papers.output import PAGE, write_index, write_item
from fmri_cli.reporting.ownership import check_ours
from fmri_cli.reporting.pages import Block
from fmri_cli.reporting.terminal import Terminal
from fmri_cli.training.backend import choose_device, describe

_RECORD = "paper.json"


class Request(Settings):
    paper: Paper
    tables: Annotated[tuple[str, ...], ONE_OR_LIST]
    extra: Annotated[tuple[Name, ...], ONE_OR_LIST]
    quick: bool
    dry_run: bool
    out: UserPath | None


@dataclass(frozen=True)
class Item:
    """A table or figure, with the command behind each of its cells."""

    name: str
    rows: Sequence[Row]
    cells: Sequence[Mapping[Column, Command]]
    settings: Sequence[Mapping[str, Any]] = ()  # of each row, if that is what it shows

    @property
    def commands(self) -> list[Command]:
        return [command for row in self.cells for command in row.values()]


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    return reproduce(config, list(HydraConfig.get().overrides.task))


def reproduce(config: DictConfig, arguments: Sequence[str]) -> Path:
    """`arguments` are the overrides that made `config`. Returns the folder of the tables."""
    if "paper" not in config:
        papers = ", ".join(sorted(path.stem for path in (CONF / "paper").glob("*.yaml")))
        raise UserError(f"action=reproduce needs a paper: set experiment to one of {papers}.")
    request, terminal = own_settings(config, Request), Terminal()
    paper = request.paper
    commands = Commands(paper, request.quick, arguments)
    items = [_item(name, request, commands) for name in _chosen(paper, request.tables)]
    if (unused := commands.typed.keys() - commands.applied) and any(item.commands for item in items):
        raise UserError(f"No run of these tables has the setting {some(sorted(unused))}.")
    home = request.out or Path("outputs", "papers", paper.experiment.removeprefix("paper_"))
    folder = home / _subfolder(commands.variant)
    for mark in commands.variant.marks:
        terminal.note(mark)

    check_ours(folder, _RECORD, paper.experiment, [PAGE, "runs.csv", *(f"{name}.*" for name in paper.tables)])
    runs = Runs(commands, home / "runs", terminal)
    runs.plan({item.name: item.commands for item in items})
    if request.dry_run:
        if missing := _skipped(runs, commands):
            raise UserError(
                f"{len(missing)} of {len(items)} tables and figures cannot be made.{_reasons(missing)}"
            )
        return folder
    write_json(folder / _RECORD, {"identity": paper.experiment})
    runs.complete(first=config.model.name)

    made: dict[str, list[Block]] = {}
    unsuited: dict[str, str] = {}
    skipped = _skipped(runs, commands)
    for item in (item for item in items if item.name not in runs.problems):
        evidence = _evidence(item, commands, runs)
        try:
            made[item.name] = write_item(evidence, folder)
        except UserError as error:  # an analysis may need more than swapped-in data has, such as coordinates
            (unsuited if evidence.swapped else skipped)[item.name] = str(error)
    write_csv(folder / "runs.csv", runs.listing())
    typed = shlex.join(["fmri-run", *arguments])
    page = write_index(folder, paper, commands.variant, made, skipped | unsuited, typed)
    if unsuited:
        terminal.note(f"Not made from this data:{_reasons(unsuited)}")
    terminal.note(f"Tables and figures: {page}")
    if skipped:
        raise UserError(f"{len(skipped)} of {len(items)} tables and figures were skipped.{_reasons(skipped)}")
    return folder


def _chosen(paper: Paper, asked: Sequence[str]) -> list[str]:
    words = {word.lower() for word in asked}
    if unknown := sorted(words - {name.lower() for name in (*paper.tables, *paper.datasets)}):
        raise UserError(
            f"tables names {some(unknown)}. Choose from {', '.join(paper.tables)}; "
            f"or name a dataset: {', '.join(paper.datasets)}."
        )
    return [
        name
        for name, table in paper.tables.items()
        if not words or words & {name.lower(), paper.data_of(table).lower()}
    ]


def _item(name: str, request: Request, commands: Commands) -> Item:
    table = request.paper.tables[name]
    rows = request.paper.rows(table, list(dict.fromkeys(request.extra)))
    if table.kind == "settings":
        return Item(name, rows, [{} for _ in rows], [_settings(commands, row) for row in rows])
    return Item(name, rows, [{c: commands.of(row, c) for c in row.columns(table.kind)} for row in rows])


def _settings(commands: Commands, row: Row) -> dict[str, Any]:
    config = commands.config(commands.of(row, row.columns("scores")[0]))
    machine = {"system": platform.system(), "cores": joblib.cpu_count()}
    machine["device"] = describe(choose_device(Experiment.of(config).general.device))
    return pd.json_normalize(resolve(config) | {"machine": machine}).iloc[0].to_dict()


def _evidence(item: Item, commands: Commands, runs: Runs) -> Evidence:
    found = [{column: runs.finished(command) for column, command in row.items()} for row in item.cells]
    return Evidence(commands.paper, item.name, commands.variant, item.rows, found, item.settings)


def _skipped(runs: Runs, commands: Commands) -> dict[str, str]:
    """Why tables lack their runs and, for the paper's own data, how to bring it."""
    paper = commands.paper
    return {
        name: f"{why} {'' if commands.variant.data else paper.dataset(paper.tables[name]).bring}".strip()
        for name, why in runs.problems.items()
    }


def _subfolder(variant: Variant) -> str:
    """Tables that are not the full ones get a folder of their own, and so never replace those."""
    changed = f"changed-{digest(dict(variant.overrides))[:6]}" if variant.overrides else ""
    return "-".join(filter(None, ("quick" * variant.quick, variant.data, changed)))


def _reasons(by_table: Mapping[str, str]) -> str:
    tables = {why: [name for name in by_table if by_table[name] == why] for why in by_table.values()}
    return "".join(f"\n\n{', '.join(names)}: {why}" for why, names in tables.items())
