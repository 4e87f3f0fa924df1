"""A run's `report.html`, made from its folder. It shows no person's id, so that it can be shared."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd
import yaml

from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.metrics import METRICS, WITHIN_SITE
from fmri_cli.evaluation.paired import Difference, Score, difference
from fmri_cli.reporting import breakdowns
from fmri_cli.reporting.methods import Methods
from fmri_cli.reporting.pages import Bars, Block, Code, Image, Section, Table, write_page
from fmri_cli.reporting.privacy import without_files
from fmri_cli.reporting.runs import Run
from fmri_cli.reporting.tables import estimate, p_value
from fmri_cli.reporting.wording import answer, leads, listed, metric_name


def write_report(run: Run, drawn: Callable[[], None]) -> None:
    """`drawn` waits for the figures, which are needed last."""
    gaps = leads(_score(run, run.model), {name: _score(run, name) for name in run.facts["baselines"]})
    said = answer(run.model, run.score("auc"), gaps, strict=run.strict)
    first, last = Section("Metrics", _metrics(run, gaps)), methods(run, Methods.of(run))
    sections = [first, *details(run, drawn), *last]
    title = f"{run.model} on {run.title}"
    write_page(run.path / "report.html", title, said, marked(sections, run), run.marks)


def details(run: Run, drawn: Callable[[], None] = lambda: None) -> list[Section]:
    """What a comparison also shows of its best run."""
    beyond, subgroups = _beyond(run), breakdowns.subgroups(run)
    cohort = [breakdowns.by_diagnosis(run), breakdowns.exclusions(run)]
    drawn()
    pictures = [
        *_picture(run, "confusion", "Confusion matrix, with each row's shares."),
        *_picture(run, "roc", "ROC curves, over all folds together."),
        *_picture(run, "calibration", "Calibration: on the diagonal, a probability means what it says."),
    ]
    training = _picture(run, "training", "One line for each fold. The dot is the point that was kept.")
    return [
        Section("Confusion, ROC and calibration", pictures),
        Section("Beyond site and demographics", beyond),
        Section("By site, sex and age", subgroups),
        Section("Training", [*training, *_tuning(run)]),
        Section("Cohort", cohort),
    ]


def methods(run: Run, text: Methods) -> list[Section]:
    settings = yaml.safe_dump(without_files(run.config), sort_keys=False, allow_unicode=True)
    versions = ", ".join(f"{name} {version}" for name, version in run.facts["versions"].items())
    blocks: list[Block] = [
        text.plain,
        Code(text.latex, "The same for LaTeX"),
        Code(text.bibtex, "BibTeX"),
        Code(f"# {versions}\n# {run.facts['device']}, {run.facts['precision']}\n{settings}", "Settings"),
    ]
    return [Section("Methods", blocks)]


def marked(sections: Sequence[Section], run: Run) -> list[Section]:
    """A table may be copied on its own, so under a published protocol each one says so."""

    def mark(block: Block) -> Block:
        if isinstance(block, Table) and not run.strict:
            return replace(block, caption=f"{block.caption} {run.marks[0]}")
        return block

    return [Section(section.title, list(map(mark, section.blocks))) for section in sections]


def _models(run: Run) -> list[str]:
    return [run.model, *run.facts["baselines"]]


def _score(run: Run, model: str, metric: str = "auc") -> Score:
    return Score([run.tested(model)], run.classes, run.uncertainty, metric)


def _gap(run: Run, baseline: str, metric: str) -> Difference:
    return difference(_score(run, run.model, metric), _score(run, baseline, metric))


def _metrics(run: Run, gaps: dict[str, Difference]) -> list[Block]:
    names = [metric_name(metric, capital=True) for metric in METRICS]
    rows = [
        [name, *(estimate(*run.score(m, model)) for model in _models(run))]
        for name, m in zip(names, METRICS, strict=True)
    ]
    positive = (
        f"The positive class is {run.classes[1]}"
        if len(run.classes) == 2
        else "Each class is positive in turn"
    )
    caption = (
        f"Per person, with 95% intervals ({run.uncertainty.description}). {positive}. "
        "AUC compares people within a fold, and pooled AUC across all folds."
    )
    blocks: list[Block] = [Table(pd.DataFrame(rows, columns=["Metric", *_models(run)]), caption)]
    if gaps:
        values = [(gap.value, gap.low, gap.high) for gap in gaps.values()]
        table = {
            "Baseline": list(gaps),
            "Difference in AUC": [estimate(*lead, signed=True) for lead in values],
            "Adjusted p": [p_value(gap.p) for gap in gaps.values()],
        }
        caption = (
            f"{run.model} minus each baseline, on the same folds. P-values are adjusted by Holm's method."
        )
        blocks.append(Table(pd.DataFrame(table), caption, Bars("Against 0", values, 0)))
    if "segment" in set(run.unit_metrics["level"]):
        levels = {
            f"Per {level}": [estimate(*row) for row in table[["value", "low", "high"]].to_numpy()]
            for level, table in run.unit_metrics.groupby("level")
        }
        blocks.append(
            Table(pd.DataFrame({"Metric": names, **levels}), f"{run.model} on single scans and segments.")
        )
    return blocks


def _beyond(run: Run) -> list[Block]:
    within = [
        list(metrics.estimates(run.tested(name), run.uncertainty, [WITHIN_SITE])[:, 0])
        for name in _models(run)
    ]
    table = {
        "Model": _models(run),
        "AUC": [estimate(*run.score("auc", name)) for name in _models(run)],
        "Within-site AUC": [estimate(*row) for row in within],
    }
    caption = (
        "Within-site AUC compares only people of one site and fold, so knowing the site cannot raise it."
    )
    blocks: list[Block] = [Table(pd.DataFrame(table), caption, Bars("Against 0.5", within, 0.5))]
    if "demographics" not in run.facts["baselines"]:
        return blocks + ["The demographics baseline was not run, so the gain over it is unknown."] * (
            run.model != "demographics"
        )
    gaps = {metric: _gap(run, "demographics", metric) for metric in ("auc", WITHIN_SITE, "balanced_accuracy")}
    gaps = {metric: gap for metric, gap in gaps.items() if not gap.method.startswith("none")}
    gains = [(gap.value, gap.low, gap.high) for gap in gaps.values()]
    table = {
        "Metric": [metric_name(metric, capital=True) for metric in gaps],
        "Gain": [estimate(*gain, signed=True) for gain in gains],
        "p": [p_value(gap.p) for gap in gaps.values()],
    }
    caption = (
        f"The gain of {run.model} over demographics, a model of site, age, sex and motion that sees no brain."
    )
    return [*blocks, Table(pd.DataFrame(table), caption, Bars("Against 0", gains, 0))]


def _tuning(run: Run) -> list[Block]:
    if not (keys := run.facts.get("tuned")):
        return []
    table = run.table("tuning")
    counts = table.loc[table["chosen"].astype(bool), keys].fillna("null").astype(str).value_counts()
    counts = counts.reset_index(name="Folds")
    return [Table(counts, f"The values of {listed(keys)} that were chosen inside the training folds.")]


def _picture(run: Run, name: str, caption: str) -> list[Block]:
    """A run may have been written without figures."""
    path = run.path / f"{name}.png"
    return [Image(path.read_bytes(), caption)] if path.exists() else []
