"""How long comparing takes, and whether its tests and intervals keep their word."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.files import write_csv, write_json
from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.chance import permutation_test
from fmri_cli.evaluation.metrics import Tested, Uncertainty
from fmri_cli.evaluation.paired import Score, difference
from fmri_cli.reporting.runs import load_run

RUNS = 200
CLASSES = ("control", "patient")
FEATURES, SITES, PENALTY = 30, 10, 30.0
SIGNAL = 0.2  # of each feature, in deviations of its noise: an AUC of about 0.7


def command(bench):
    """The whole command, on runs of 1,000 people with three baselines."""
    for scheme in ("kfold", "site", "holdout") if bench.full else ("kfold",):
        folder = bench.scratch / f"compare-{scheme}"
        keys = ["model=linear", "connectivity=pearson", "data.size=1000", "data.sites=17", f"cv={scheme}"]
        first = bench.command([*keys, "data.effect=0.1"], folder / "first", "compare").out
        vary(first, folder / "runs", RUNS)
        done = bench.command(["action=compare", f"runs={folder / 'runs'}"], folder / "out", "compare")
        assert (pd.read_csv(done.out / "comparison.csv")["kind"] == "run").sum() == RUNS
        yield f"{RUNS} runs, cv={scheme}, whole command", f"{done.seconds:.1f} s (must be under 10)"


def vary(folder, parent, count):
    """Copies of a run, each with a setting, predictions and metrics of its own."""
    run, random = load_run(folder), np.random.default_rng(0)
    config = (folder / "config.yaml").read_text()
    baselines = run.metrics[run.metrics["model"] != run.model]
    for number in range(count):
        copy = shutil.copytree(folder, parent / f"run{number}", ignore=shutil.ignore_patterns("fits"))
        p = np.clip(run.predictions["p_patient"] + random.normal(0, 0.05, len(run.predictions)), 0, 1)
        table = run.predictions.assign(p_control=1 - p, p_patient=p, predicted=np.take(CLASSES, p > 0.5))
        write_csv(copy / "predictions.csv", table)
        scores = metrics.summarise(table, CLASSES, run.uncertainty).assign(model=run.model)
        write_csv(copy / "metrics.csv", pd.concat([scores, baselines])[baselines.columns])
        (copy / "config.yaml").write_text(
            config.replace("penalties:\n", f"penalties:\n  - {2000 + number}\n")
        )
        write_json(
            copy / "run.json", json.loads((folder / "run.json").read_text()) | {"identity": str(number)}
        )


@dataclass(frozen=True)
class Design:
    """People with fixed labels and sites, and the product's own splits of them."""

    labels: np.ndarray
    sites: np.ndarray
    splits: list  # (repeat, fold, training rows, test rows)
    uncertainty: Uncertainty

    @classmethod
    def of(cls, size, *keys):
        rows = np.arange(size)
        labels, sites = rows % 2, rows // 2 % SITES
        people = pd.DataFrame({"label": labels, "site": sites}, index=[f"{row:05}" for row in rows])
        splits = Experiment.of(compose([*keys, "cv.validation=0", "baselines=[]"])).scheme.split(people)
        numbered = [(s.repeat, s.fold, np.array(s.train, int), np.array(s.test, int)) for s in splits]
        return cls(labels, sites, numbered, Uncertainty.of(splits, people["site"]))

    def two_models(self, signal, random):
        """A new cohort, and two ridge classifiers retrained in every fold.

        Each reads its own features. These are equally telling, share half their noise, and, where sites are
        left out, tell more at some sites than at others.
        """
        noise = random.normal(size=(3, len(self.labels), FEATURES)) * np.sqrt(0.5)
        strength = 1 + random.normal(0, 0.4, (2, SITES)) * (self.uncertainty.unit == "site")
        shift = signal * strength[:, self.sites] * (self.labels - 0.5)
        return [self._cross_validate(noise[2] + noise[k] + shift[k][:, None]) for k in range(2)]

    def _cross_validate(self, features):
        parts = []
        for repeat, fold, train, test in self.splits:
            mean = features[train].mean(axis=0)
            x, y = features[train] - mean, 2 * self.labels[train] - 1
            weights = np.linalg.solve(x.T @ x + PENALTY * np.eye(FEATURES), x.T @ y)
            parts.append(np.broadcast_arrays(repeat, fold, test, (features[test] - mean) @ weights))
        repeat, fold, rows, score = (np.concatenate(column) for column in zip(*parts, strict=True))
        probabilities = np.c_[expit(-score), expit(score)]
        return Tested(self.labels[rows], (score > 0) * 1, probabilities, repeat, fold, rows, self.sites[rows])


def simulate(design, signal, cohorts, test="t"):
    """How often the test rejects at 5%, and the lower coverage of the AUC's and the accuracy's intervals.

    The true score is the mean over all cohorts: what the method gets, on average, for new people.
    """
    random, rejected, found = np.random.default_rng(0), [], []
    for _ in range(cohorts):
        models = design.two_models(signal, random)
        first, second = (Score([tested], CLASSES, design.uncertainty) for tested in models)
        rejected.append(difference(first, second, test).p < 0.05)
        found.append(metrics.estimates(models[0], design.uncertainty, ["auc", "accuracy"]))
    value, low, high = np.moveaxis(found, 1, 0)
    truth = value.mean(axis=0)
    return np.mean(rejected), ((low <= truth) & (truth <= high)).mean(axis=0).min(), truth[0]


def against_chance(design, cohorts):
    """How often the permutation test rejects at 5% where there is no signal."""
    random = np.random.default_rng(0)
    p = [
        permutation_test([[one] for one in design.two_models(0, random)], "auc", 199) for _ in range(cohorts)
    ]
    return np.mean(np.array(p) <= 0.05)


def statistics(bench):
    """The bars: at most 8% rejected, and at least 90% covered."""
    cohorts = 2000 if bench.full else 1000
    schemes = [["cv=kfold"]]
    if bench.full:
        schemes += [["cv=kfold", key] for key in ("cv.repeats=5", "cv.folds=2", "cv.folds=3", "cv.folds=5")]
        schemes += [["cv=holdout"], ["cv=site"]]
    for keys in schemes:
        for size in (140, 1000):
            design, name = Design.of(size, *keys), f"{size} people, {keys[-1]}"
            for signal in (SIGNAL, 0):
                rejected, covered, auc = simulate(design, signal, cohorts)
                yield f"{name}, true AUC {auc:.2f}", f"rejects {rejected:.1%}, covers {covered:.1%}"
            if bench.full:
                yield f"{name}, against chance", f"rejects {against_chance(design, cohorts // 2):.1%}"
            if bench.full and keys == ["cv=kfold"]:
                yield f"{name}, test=wilcoxon", f"rejects {simulate(design, 0, cohorts, 'wilcoxon')[0]:.1%}"


BENCHMARKS = {"compare.command": command, "compare.statistics": statistics}
