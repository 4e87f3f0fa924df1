"""Results in words."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fmri_cli.evaluation.paired import Difference, Score, adjust, difference
from fmri_cli.reporting.tables import estimate, p_value

ALPHA = 0.05
_NAMES = {"auc": "AUC", "auc_pooled": "pooled AUC", "f1": "F1", "auc_within_site": "within-site AUC"}


def metric_name(metric: str, *, capital: bool = False) -> str:
    name = _NAMES.get(metric, metric.replace("_", " "))
    return name[0].upper() + name[1:] if capital else name


def listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def p_is(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"


def verdict(gaps: Mapping[str, Difference]) -> str:
    """What follows a model's name. `gaps` are its leads over its rivals, with adjusted p-values."""
    kinds: dict[str, list[str]] = {"beats": [], "is not shown to differ from": [], "is worse than": []}
    for name, gap in gaps.items():
        kind = list(kinds)[1 if gap.p >= ALPHA else 0 if gap.value > 0 else 2]
        kinds[kind].append(f"{name} ({gap.value:+z.3f}, {p_is(gap.p)})")
    clauses = [f"{kind} {listed(names)}" for kind, names in kinds.items() if names]
    return (", but " if kinds["beats"] and len(clauses) == 2 else ", and ").join(clauses)


def scored(metric: str, value: float, low: float, high: float) -> str:
    return f"{metric_name(metric)} {estimate(value, low, high).replace('(', '(95% interval ')}"


def leads(model: Score, baselines: Mapping[str, Score]) -> dict[str, Difference]:
    """The model's lead over each baseline, with Holm's p-values."""
    gaps = {name: difference(model, baseline) for name, baseline in baselines.items()}
    adjusted = adjust([gap.p for gap in gaps.values()])
    return {name: replace(gap, p=p) for (name, gap), p in zip(gaps.items(), adjusted, strict=True)}


def answer(model: str, auc: Iterable[float], gaps: Mapping[str, Difference], *, strict: bool) -> str:
    """A run in one sentence, for the terminal and the top of its report."""
    text = "Under a protocol that is not leak-free, " * (not strict) + f"{model} scores {scored('auc', *auc)}"
    if not gaps:
        return f"{text}. No baseline was run, so there is nothing to hold that against."
    return f"{text}, and {verdict(gaps)}."
