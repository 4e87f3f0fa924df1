"""A methods paragraph, made from a run's settings, with the BibTeX of what it cites."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from fmri_cli.reporting.citations import (
    ATLASES,
    CONNECTIVITY,
    DATA,
    MODELS,
    PREPROCESSING,
    TASKS,
    Term,
    author_and_year,
    references,
)
from fmri_cli.reporting.latex import latex_text
from fmri_cli.reporting.privacy import names_a_file, plain_reasons
from fmri_cli.reporting.runs import Run
from fmri_cli.reporting.tables import typed
from fmri_cli.reporting.wording import counted, listed, metric_name

_OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW"}
_TRAINING = {
    "lr": "learning rate {:g}",
    "weight_decay": "weight decay {:g}",
    "batch_size": "batch size {}",
    "epochs": "at most {} epochs",
}
_CITATION = re.compile(r" \0([\w,]+)\0")  # no sheet or config can hold this character


def cite(words: str, *keys: str) -> str:
    return f"{words} \0{','.join(keys)}\0" if keys else words


HOLM = cite("Holm's correction", "holm1979")


@dataclass(frozen=True)
class Methods:
    text: str  # with the marks of `cite`

    @classmethod
    def of(cls, run: Run, comparison: str = "") -> "Methods":
        """`comparison` takes the place of the sentence on the baselines."""
        parts = (_cohort(run), _features(run), _model(run), _splits(run), _statistics(run, comparison))
        return cls(" ".join(sentence for part in parts for sentence in part))

    @property
    def plain(self) -> str:
        return _CITATION.sub(lambda m: f" ({'; '.join(map(author_and_year, m[1].split(',')))})", self.text)

    @property
    def latex(self) -> str:
        parts = _CITATION.split(self.text)
        return "".join(
            rf"~\cite{{{part}}}" if index % 2 else latex_text(part) for index, part in enumerate(parts)
        )

    @property
    def bibtex(self) -> str:
        keys = dict.fromkeys(key for keys in _CITATION.findall(self.text) for key in keys.split(","))
        return "\n\n".join(references()[key] for key in keys)


def model_words(name: str) -> str:
    return cite(*MODELS.get(name.removesuffix("_baseline"), (f"the model {name}",)))


def _source(keys: Mapping[str, Any]) -> str:
    term: Term = DATA.get(keys["name"], (keys["name"],))
    if keys["name"] == "abide2" and "1" in str(keys["release"]):
        both = "2" in str(keys["release"])
        term = ("ABIDE I and II", "dimartino2014", "dimartino2017") if both else ("ABIDE I", "dimartino2014")
    task = TASKS.get(str(keys.get("task")))
    chosen = {key: keys[key] for key in ("pipeline", "strategy", "sites", "task") if keys.get(key)}
    choices = [
        _choice(keys["name"], key, value) for key, value in chosen.items() if key != "task" or not task
    ]
    return (
        cite(*term) + (f", with {listed(choices)}" if choices else "") + (f", to tell {task}" if task else "")
    )


def _choice(source: str, key: str, value: Any) -> str:
    if key == "sites":
        sites = value if isinstance(value, list) else [value]
        return "all sites" if sites == ["all"] else f"the site{'s' * (len(sites) > 1)} {listed(sites)}"
    ours = source != "bids"  # there, the words are the user's own labels
    return (ours and PREPROCESSING.get(str(value))) or f"{key} {typed(value)}"


def _cohort(run: Run) -> Iterator[str]:
    data, people, cohort = run.config["data"], run.people, run.cohort
    sizes = listed(f"{(people['label'] == name).sum():,} {name}" for name in run.classes)
    yield f"We used resting-state fMRI from {_source(data)}."
    if run.facts["test_data"]:
        yield f"The test cohort came from {_source(run.config['cv']['test_data'])}."
    rules = [f"more than {100 * data['max_dead']:g}% of regions without signal"]
    if data["max_motion"] is not None:
        rules.insert(0, f"a mean framewise displacement of {data['max_motion']:g} mm or more")
    if data["frames"]:
        rules.append(f"a length other than {data['frames']} frames")
    yield f"Scans with {', or with '.join(rules)}{',' * (len(rules) > 1)} were not eligible."
    yield (
        f"Of {counted(len(cohort), 'listed scan')}, we analysed {cohort['included'].sum():,}, from "
        f"{len(people):,} people ({sizes}) at {counted(people['site'].nunique(), 'site')}."
    )
    reasons = plain_reasons(cohort.loc[~cohort["included"], "reason"]).value_counts()
    if len(reasons):
        yield f"The others were left out ({'; '.join(f'{why}: {n:,}' for why, n in reasons.items())})."
    if run.facts["shuffled_labels"]:
        yield "As a null control, labels were permuted between the people of each site."


def _fixed(run: Run) -> dict[str, Any]:
    """The settings that count, without the parts that were tuned: those differ from fold to fold."""
    used = deepcopy(run.facts["settings"])
    for key in run.facts.get("tuned") or ():
        section, name, *_ = re.sub("^connectivity$", "features.connectivity", key).split(".")
        if name in ("views", "volumes"):
            used[section][name] = {}
        else:
            used.get(section, {}).pop(name, None)
    return used


def _features(run: Run) -> Iterator[str]:
    used = _fixed(run)
    features, atlases = used["features"], list(run.facts["regions"].items())
    if "volumes" in features:
        yield "The model read the scans' volumes."
    elif run.model not in ("majority", "demographics"):
        named = [_atlas(name, count) for name, count in atlases[: None if "views" in features else 1]]
        yield f"Time series were taken from {listed(named)}."
    if segments := features.get("segments"):
        cut = f"{segments['count']} half-overlapping segments"
        cut = cut if segments["count"] else f"segments of {segments['length']} frames"
        vote = (
            "mean probability" if segments["vote"] == "mean" else f"{segments['vote'].replace('_', '-')} vote"
        )
        yield f"Each scan was cut into {cut}, which were classified one by one and joined by {vote}."
    if kind := features.get("connectivity"):
        text = f"Connectivity was {cite(*CONNECTIVITY.get(kind, (kind,)))}"
        if windows := features.get("windows"):
            count = f"{windows['count']} windows" if windows.get("count") else "windows"
            text += f", in {count} of {_span(windows['length'])}"
            text += f", one every {_span(windows['step'])}" if windows["step"] else ""
        yield text + ", Fisher-transformed" * features.get("fisher_z", False) + "."
    if "views" in features:
        slow = cite("the matrix logarithm of the regularised correlation of smoothed series", "arsigny2006")
        yield f"Each atlas gave two views: {slow}, and how covariance changes with the global signal."
        if features["views"].get("age_and_sex"):
            yield "Age and sex were a further view, so the score is not one of imaging alone."
    if graph := features.get("graph"):
        if "k" in graph:
            yield f"Graphs joined each region to its {graph['k']} nearest neighbours."
        else:
            yield f"Graphs kept the strongest {100 * graph['share']:g}% of edges."
    if used.get("confounds"):
        yield f"The effects of {listed(used['confounds'])} were regressed out of the connections."
    if used.get("harmonize", {}).get("method") == "combat":
        kept = used["harmonize"]["preserve"]
        yield cite("Sites were harmonised with ComBat", "johnson2007") + (
            f", keeping {listed(kept)}." if kept else "."
        )
    if features.get("standardise"):
        yield "Inputs were standardised."


def _atlas(name: str, regions: int) -> str:
    term = ATLASES.get(name.removeprefix("athena_"), (name,))
    unnamed = name in ("own", "simulated") or names_a_file("atlas", name)
    return f"{regions} regions" + ("" if unnamed else " of " + cite(f"the {term[0]} atlas", *term[1:]))


def _span(span: int | str) -> str:
    return f"{span} frames" if isinstance(span, int) else span.replace("s", " s")


def _model(run: Run) -> Iterator[str]:
    used = _fixed(run)
    own = str(run.config["model"]["_target_"]).startswith("fmri_cli.")
    yield f"The classifier was {model_words(run.model) if own else f'our own model, {run.model}'}."
    if len(used["model"].get("penalties", ())) > 1:
        yield "Its penalty was chosen by cross-validation among the training people."
    train = used.get("train", {})
    if "precision" in train:  # a network
        stated = [words.format(train[key]) for key, words in _TRAINING.items() if key in train]
        stated[:0] = [_OPTIMIZERS[train["optimizer"]]] if "optimizer" in train else []
        text = f"It was trained by gradient descent ({', '.join(stated)})"
        if train.get("monitor") and (who := _monitored(run)):
            text += f", keeping the epoch with the best {metric_name(train['monitor'])} on {who}"
        yield text + "."
    if train.get("balance", "none") != "none":
        yield f"Classes were balanced by {'over' if train['balance'] == 'up' else 'under'}sampling."
    if tuned := run.facts.get("tuned"):
        scored_on = run.table("tuning")["scored_on"].iloc[0]
        yield f"We chose {listed(tuned)} separately in each fold, on {scored_on} from its training set."


def _monitored(run: Run) -> str:
    """Whose score chose a network's epoch. Without anybody, the last epoch is kept."""
    cv = run.config["cv"]
    if run.facts["settings"].get("stop_on_test"):
        return "the test fold"
    if cv["splits"]:
        return "the splits' validation people" * bool((run.splits["role"] == "validation").any())
    return f"{cv['validation']:.0%} of the training people, who were held out" * bool(cv["validation"])


def _splits(run: Run) -> Iterator[str]:
    cv, predictions = run.config["cv"], run.predictions
    repeats = predictions["repeat"].nunique()
    tested = (predictions["repeat"] == predictions["repeat"].min()).sum()
    stratified = "stratified by diagnosis" + " and site" * (run.people["site"].nunique() > 1)
    schemes = {
        "kfold": f"{cv.get('folds')}-fold cross-validation, {stratified}",
        "holdout": f"a held-out set of {tested:,} people, {stratified}",
        "site": "leave-one-site-out cross-validation",
        "external": f"the test cohort's {tested:,} people",
    }
    scheme = "predefined splits" if cv["splits"] else schemes.get(cv["name"], cv["name"])
    yield f"Performance was measured with {scheme}" + f", repeated {repeats} times" * (repeats > 1) + "."
    if run.strict:
        together = f", with each {cv['group']} kept together" if cv["group"] else ""
        yield f"Splits were by person{together}, and everything that was fitted saw training people only."
    else:
        taken = listed(run.facts["shortcuts"] or ["no shortcut applied"])
        yield (
            f"This followed a published protocol ({taken}) that is not leak-free: "
            f"{counted(run.facts['leaked_people'], 'test person was', 'test people were')} also in training."
        )


def _statistics(run: Run, comparison: str) -> Iterator[str]:
    method = run.uncertainty.description
    method = (
        cite("the corrected resampled t", "nadeau2003") if run.uncertainty.unit == "fold" else f"a {method}"
    )
    yield f"Metrics are per person, with 95% intervals from {method}."
    if comparison:
        yield comparison
    elif baselines := run.facts["baselines"]:
        yield (
            "On the same splits, we compared the model's AUC with that of "
            f"{listed(map(model_words, baselines))}, by paired tests of the same kind with {HOLM}."
        )
    yield f"Analyses used fmri-run {run.facts['versions']['fmri-run']}."
