"""The analyses as a researcher would script them, with nothing of this package.

    python -m benchmarks.usual_analyses <function> <folder> [<argument>...]

Each is a whole command, and imports only what it uses. `<folder>/cohort.npz` has the scans, already parsed.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np

PENALTIES = np.logspace(-1, 5, 17)


def cohort(folder):
    """The series, labels, sites, and the folds as pairs of training and test rows."""
    with np.load(folder / "cohort.npz") as saved:
        series, folds = np.split(saved["frames"], saved["ends"][:-1]), saved["folds"]
        splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(folds.max() + 1)]
        return series, saved["labels"], saved["sites"], splits


def edges_of(series):
    upper = np.triu_indices(series[0].shape[1], 1)
    return np.array([np.corrcoef(scan.T)[upper] for scan in series], np.float32)


def tune(folder, *costs):
    from sklearn.model_selection import GridSearchCV, cross_validate
    from sklearn.svm import SVC

    series, labels, _, splits = cohort(folder)
    search = GridSearchCV(SVC(), {"C": list(map(float, costs))}, scoring="roc_auc", cv=5)
    found = cross_validate(search, edges_of(series), labels, scoring="roc_auc", cv=splits, n_jobs=-1)
    print(f"{found['test_score'].mean():.3f}")


def permute(folder, permutations):
    """Like `model=linear`, this ridge chooses among 17 penalties by leaving one person out."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.model_selection import permutation_test_score

    series, labels, sites, splits = cohort(folder)
    keys = {"groups": sites, "cv": splits, "n_permutations": int(permutations), "scoring": "roc_auc"}
    *_, p = permutation_test_score(RidgeClassifierCV(PENALTIES), edges_of(series), labels, n_jobs=-1, **keys)
    print(f"{p:.3f}")


def fit(folder):
    """What `explain` starts from. It is not timed."""
    import joblib
    from sklearn.linear_model import RidgeClassifierCV

    series, labels, _, splits = cohort(folder)
    edges = edges_of(series)
    joblib.dump([RidgeClassifierCV(PENALTIES).fit(edges[t], labels[t]) for t, _ in splits], folder / "fits")


def explain(folder):
    """Activation patterns in held-out people, their two tables, and three figures."""
    import joblib
    import matplotlib.pyplot as plt
    import pandas as pd
    from nilearn import connectome, plotting

    series, _, _, splits = cohort(folder)
    edges, maps = edges_of(series), []
    for model, (_, test) in zip(joblib.load(folder / "fits"), splits, strict=True):
        output = model.decision_function(edges[test])
        maps.append((output - output.mean()) @ edges[test] / len(test) / output.std())
    mean, regions = np.mean(maps, axis=0), series[0].shape[1]
    table = pd.DataFrame({"importance": mean, "sd": np.std(maps, axis=0)})
    table.sort_values("importance", key=abs).to_csv(folder / "edges.csv")
    matrix = connectome.vec_to_sym_matrix(mean, diagonal=np.zeros(regions))
    sizes = pd.Series(np.abs(matrix).mean(axis=0)).sort_values()
    sizes.to_csv(folder / "regions.csv")
    names = [f"region {number}" for number in range(regions)]
    plotting.plot_matrix(matrix, labels=names)
    _save(folder / "matrix")
    sizes[-20:].plot.barh()
    _save(folder / "regions")
    places = np.exp(2j * np.pi * np.arange(regions) / regions)
    for ends in np.transpose(np.triu_indices(regions, 1))[np.argsort(np.abs(mean))[-30:]]:
        plt.plot(places[ends].real, places[ends].imag)
    for name, place in zip(names, places, strict=True):
        plt.text(place.real, place.imag, name)
    _save(folder / "chords")


def compare(folder, permutations):
    """The corrected t for every pair, two figures, and the best run's intervals by site."""
    import matplotlib.pyplot as plt
    import pandas as pd
    from scipy import stats
    from sklearn.metrics import RocCurveDisplay

    runs = {path.parent.name: pd.read_csv(path) for path in sorted(folder.glob("*/predictions.csv"))}
    runs = {name: table.assign(y=table["label"] == "patient") for name, table in runs.items()}
    folds = pd.DataFrame({name: _fold_aucs(table, table["y"]) for name, table in runs.items()})
    factor, freedom = np.sqrt(1 / len(folds) + 1 / (len(folds) - 1)), len(folds) - 1
    gaps = pd.DataFrame({pair: folds[pair[0]] - folds[pair[1]] for pair in combinations(runs, 2)})
    p = 2 * stats.t.sf(abs(gaps.mean()) / (factor * gaps.std()), freedom)
    pd.Series(stats.false_discovery_control(p), gaps.columns).to_csv(folder / "pairs.csv")
    board = pd.DataFrame({"auc": folds.mean(), "margin": stats.t.ppf(0.975, freedom) * factor * folds.std()})
    if int(permutations):
        board["p_chance"] = [_against_chance(table, int(permutations)) for table in runs.values()]
    board = board.sort_values("auc", ascending=False)
    board.to_csv(folder / "board.csv")
    plt.errorbar(board["auc"], board.index, xerr=board["margin"], fmt="o")
    _save(folder / "board")
    for name in board.index[:6]:
        RocCurveDisplay.from_predictions(runs[name]["y"], runs[name]["p_patient"], name=name, ax=plt.gca())
    _save(folder / "roc")
    for site, rows in runs[board.index[0]].groupby("site"):
        drawn = stats.bootstrap(
            (rows["y"], rows["p_patient"]), _auc, paired=True, n_resamples=1000, method="percentile"
        )
        print(site, drawn.confidence_interval)


def _auc(labels, scores, axis=-1):
    """From ranks, for all resamples at once. scikit-learn's takes a hundred times as long here."""
    from scipy import stats

    labels, scores = np.broadcast_arrays(labels, scores)
    patients, controls = labels.sum(axis), (1 - labels).sum(axis)
    ranks = (stats.rankdata(scores, axis=axis) * labels).sum(axis)
    return (ranks - patients * (patients + 1) / 2) / (patients * controls)


def _fold_aucs(table, labels):
    labels, scores = np.asarray(labels), table["p_patient"].to_numpy()
    return [_auc(labels[..., rows], scores[rows]) for rows in table.groupby("fold").indices.values()]


def _against_chance(table, permutations):
    random, labels = np.random.default_rng(0), np.tile(table["y"], (permutations + 1, 1))
    for rows in table.groupby("site").indices.values():
        labels[1:, rows] = random.permuted(labels[1:, rows], axis=1)
    scores = np.mean(_fold_aucs(table, labels), axis=0)
    return np.mean(scores >= scores[0])


def _save(path):
    import matplotlib.pyplot as plt

    for suffix in (".png", ".pdf"):
        plt.savefig(path.with_suffix(suffix), dpi=200, bbox_inches="tight")
    plt.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
