"""A comparison's figure and its `report.html`."""

import os
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fmri_cli.core.errors import UserError
from fmri_cli.evaluation.metrics import METRICS
from fmri_cli.reporting import figures, report
from fmri_cli.reporting.comparing import text
from fmri_cli.reporting.comparing.board import Board
from fmri_cli.reporting.comparing.comparison import Comparison
from fmri_cli.reporting.figures import COLOURS
from fmri_cli.reporting.marks import figure_title
from fmri_cli.reporting.methods import HOLM, Methods, cite, model_words
from fmri_cli.reporting.pages import Bars, Block, Image, Section, Table, write_page
from fmri_cli.reporting.tables import estimate, p_value
from fmri_cli.reporting.wording import counted, listed, metric_name

_GROUPS_DRAWN = 4
_ROWS_DRAWN = 20
_CURVES = 6
_KINDS = {"run": (COLOURS[0], "o"), "baseline": (COLOURS[1], "s"), "outside": (COLOURS[2], "D")}


def write_figure_and_page(comparison: Comparison, shown: Sequence[text.Shown], folder: Path) -> None:
    first, metric = comparison.boards[0], comparison.options.metric
    with matplotlib.rc_context(figures.STYLE):
        left_out = len(comparison.boards) - _GROUPS_DRAWN
        title = f"{metric_name(metric, capital=True)} with 95% intervals"
        title += f" ({counted(left_out, 'more group')} not shown)" * (left_out > 0)
        figures.save_figure(_forest(comparison), title, folder, "comparison")
        top = {entry.name: entry.predictions for entry in first.entries[:_CURVES]}
        roc = figures.png(
            figures.roc(top, first.group.classes), figure_title(first.group.title, first.group.marks)
        )

    ranked: list[Block] = []
    for board, table in zip(comparison.boards, shown, strict=True):
        bars = Bars("", [entry.scores[metric] for entry in board.entries], _chance(board))
        ranked.append(Table(table.table, " ".join([table.title, *board.group.marks]), bars))
        ranked.append(" ".join(note for note in table.notes if note not in board.group.marks))
    curves = Image(roc, "ROC curves of the top rows, each with its first seed.")
    sections = [
        Section("Leaderboard", ranked),
        Section("Not ranked", _problems(comparison)),
        Section("All metrics", [_all_metrics(comparison, first), *_pairs(first), curves]),
        *_of_best(comparison),
    ]
    runs = len(comparison.found.runs) + len(comparison.found.outside)
    title = f"Comparison of {counted(runs, 'run')}"
    write_page(folder / "report.html", title, text.answer(comparison), sections, first.group.marks)


def _chance(board: Board) -> float:
    return 0.5 if board.options.metric.startswith("auc") else 1 / len(board.group.classes)


def _forest(comparison: Comparison) -> Figure:
    """Each group has its own panels, so that none is ranked among another's rows."""
    boards, metric = comparison.boards[:_GROUPS_DRAWN], comparison.options.metric
    rows = [
        [entry for rank, entry in enumerate(board.entries) if rank < _ROWS_DRAWN or entry.kind == "baseline"]
        for board in boards
    ]
    names = [[textwrap.fill(text.label(comparison, e), 52, max_lines=4) for e in entries] for entries in rows]
    pitch = 0.1 + 0.13 * max(name.count("\n") + 1 for group in names for name in group)
    heights = [1.1 + pitch * len(entries) for entries in rows]
    figure = Figure((9, 0.3 + sum(heights)), layout="constrained")
    panels = figure.subfigures(len(boards), 1, height_ratios=heights, squeeze=False)[:, 0]
    for panel, board, entries, labels in zip(panels, boards, rows, names, strict=True):
        scores, gaps = panel.subplots(1, 2)
        cut = f", {len(entries)} of {len(board.entries)} rows" * (len(entries) < len(board.entries))
        title = figure_title(board.group.title + cut, board.group.marks)
        panel.suptitle("\n".join(textwrap.fill(line, 115) for line in title.splitlines()))
        for row, entry in enumerate(entries):
            gap = board.pairs.get((entry, board.reference))
            drawn = (
                (scores, entry.scores[metric]),
                (gaps, (gap.value, gap.low, gap.high) if gap else (0, 0, 0)),
            )
            colour, marker = _KINDS[entry.kind]
            for axes, (value, low, high) in drawn:
                axes.plot([low, value, high], [row] * 3, color=colour, marker=marker, ms=4.5, markevery=[1])
        scores.set_yticks(np.arange(len(entries)), labels)
        gaps.set_yticks([])
        reference = textwrap.fill(board.named.name, 28, max_lines=2) if board.named else "the best"
        xlabels = (metric_name(metric, capital=True), f"Difference from {reference}")
        for axes, line, xlabel in zip((scores, gaps), (_chance(board), 0), xlabels, strict=True):
            axes.axvline(line, color="black", linestyle=":", linewidth=0.8)
            axes.set(ylim=(len(entries) - 0.5, -0.5), xlabel=xlabel)
            axes.locator_params("x", nbins=5)
    return figure


def _all_metrics(comparison: Comparison, board: Board) -> Table:
    rows = [[text.label(comparison, e), *(e.scores[metric][0] for metric in METRICS)] for e in board.entries]
    table = pd.DataFrame(rows, columns=["Model", *(metric_name(metric, capital=True) for metric in METRICS)])
    return Table(table, " ".join([f"{board.group.title}.", *board.group.marks]))


def _pairs(board: Board) -> list[Block]:
    if len(board.pairs) < len(board.entries):  # the leaderboard has them all
        return []
    gaps = [(-gap.value, -gap.high, -gap.low) for gap in board.pairs.values()]
    rows = [
        [better.name, worse.name, estimate(*lead, signed=True), p_value(gap.p_adjusted)]
        for ((worse, better), gap), lead in zip(board.pairs.items(), gaps, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["Model", "Against", "Difference", "p"])
    caption = " ".join([f"Every pair, in {metric_name(board.options.metric)}.", *board.group.marks])
    return [Table(table, caption, Bars("Against 0", gaps, 0))]


def _problems(comparison: Comparison) -> list[Block]:
    def short(path: Path | None) -> str:
        """Without the folders above, which may name somebody."""
        roots = [root for root in comparison.found.paths if path and path.is_relative_to(root)]
        return os.path.relpath(path, roots[0].parent) if path and roots else path.name if path else ""

    rows = [(short(problem.path), problem.state, short(problem.log)) for problem in comparison.found.problems]
    caption = "Runs without a result. Their causes can name people, so they are only in problems.csv."
    return [Table(pd.DataFrame(rows, columns=["Run", "State", "Log"]), caption)] if rows else []


def _of_best(comparison: Comparison) -> list[Section]:
    """All that the best run's own report shows."""
    best = next((entry for entry in comparison.boards[0].entries if entry.kind == "run"), None)
    with suppress(UserError):  # the leaderboard needs fewer of a run's files
        if best:
            run, seed = best.runs[0], " (its first seed)" * (len(best.runs) > 1)
            lead = Section("The best run", [f"The sections below describe {best.name}{seed}."])
            methods = report.methods(run, Methods.of(run, _compared(comparison)))
            return [lead, *report.marked(report.details(run), run), *methods]
    return []


def _compared(comparison: Comparison) -> str:
    board, options = comparison.boards[0], comparison.options
    if not board.pairs:
        return ""
    models = dict.fromkeys(entry.model.removesuffix("_baseline") for entry in board.entries)
    by_folds = options.test == "wilcoxon" and board.group.uncertainty.unit != "person"
    test = (
        cite("Wilcoxon signed-rank tests over folds", "wilcoxon1945")
        if by_folds
        else "paired tests of the same kind"
    )
    corrections = {"holm": HOLM, "fdr": cite("control of the false discovery rate", "benjamini1995")}
    sentences = (
        f"On the same splits, we compared the {metric_name(options.metric)} of {len(board.entries)} "
        f"classifiers or settings, which were {listed(map(model_words, models))}. We used {test}, with "
        f"{corrections.get(options.adjustment, 'no correction')} over {board.adjusted_for}."
    )
    if options.permutations:
        sentences += (
            " Each was tested against chance by permuting the test labels within sites "
            f"{options.permutations:,} times, without refitting."
        )
    selected = " The best was selected on the test folds, so its score is optimistic."
    return sentences + selected * (comparison.best in comparison.selected)
