"""A whole study as it is usually scripted, with nilearn and scikit-learn, or with ml4fmri.

    python benchmarks/usual_script.py SHEET MODEL KIND OUT CACHE [EPOCHS]

It reads the sheet's files, cross-validates, and writes predictions, scores and three figures as PNG and PDF.
What is the same in every fold is computed once, and kept on disk for the next run. It does less than
`fmri-run`: no checks, calibration, intervals, saved fits or report.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory, parallel_config

NILEARN_KINDS = {"pearson": "correlation", "ledoit_wolf": "correlation", "partial": "partial correlation"}


def read(paths):
    return [np.loadtxt(path) for path in paths]


def measure(kind):
    from nilearn.connectome import ConnectivityMeasure
    from sklearn.covariance import EmpiricalCovariance

    estimator = EmpiricalCovariance(store_precision=False) if kind == "pearson" else None
    return ConnectivityMeasure(
        estimator, NILEARN_KINDS.get(kind, kind), vectorize=True, discard_diagonal=True
    )


def edges(paths, kind):
    if kind != "log":
        return measure(kind).fit_transform(read(paths))
    rows = []  # nilearn has no such kind
    for series in read(paths):
        values, vectors = np.linalg.eigh(np.corrcoef(series.T))
        rows.append(((vectors * np.log((values + 1) / 2)) @ vectors.T)[np.triu_indices(len(values), 1)])
    return np.array(rows)


def classical(sheet, model, kind, memory):
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    paths, estimator = list(sheet["path"]), LogisticRegression(max_iter=1000)
    if len(sheet) <= 2000:  # our own model. Beyond that it takes hours, and the above is the quickest
        estimator = RidgeClassifierCV(np.logspace(-1, 5, 17))
    if model in ("majority", "demographics"):
        features = pd.get_dummies(sheet[["site", "age", "sex", "motion"]])
        estimator = DummyClassifier() if model == "majority" else estimator
    elif kind == "tangent":
        features, estimator = memory.cache(read)(paths), make_pipeline(measure(kind), estimator)
    else:
        features, estimator = memory.cache(edges)(paths, kind), SVC() if model == "svm" else estimator
    method = "predict_proba" if model == "majority" else "decision_function"
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    # Worker processes take seconds to start, which only the tangent space repays.
    with parallel_config("loky" if kind == "tangent" else "threading"):
        scores = cross_val_predict(estimator, features, sheet["patient"], cv=folds, method=method, n_jobs=-1)
    return sheet["patient"], scores[:, 1] if model == "majority" else 1 / (1 + np.exp(-scores))


def network(sheet, model, memory, out, epochs):
    from ml4fmri import cvbench

    series = memory.cache(read)(list(sheet["path"]))
    series = np.stack([scan[: min(map(len, series))] for scan in series])
    settings = {"n_folds": 2, "epochs": epochs, "patience": epochs + 1}
    report = cvbench(series, sheet["patient"].to_numpy(int), models=[model], save_dir=str(out), **settings)
    table = report.get_predictions_dataframe()
    return table["y_true"], table["p_1"]


def main(path, model, kind, out, cache, epochs=None):
    from sklearn import calibration, metrics

    sheet, out, memory = pd.read_csv(path), Path(out), Memory(cache, verbose=0)
    sheet["path"] = [str(Path(path).parent / name) for name in sheet["path"]]
    sheet["patient"] = sheet["label"] != "control"
    labels, scores = (
        network(sheet, model, memory, out, int(epochs)) if epochs else classical(sheet, model, kind, memory)
    )
    out.mkdir(exist_ok=True)
    pd.DataFrame({"label": labels, "probability": scores}).to_csv(out / "predictions.csv")
    found = {
        "auc_pooled": metrics.roc_auc_score(labels, scores),
        "accuracy": metrics.accuracy_score(labels, scores > 0.5),
    }
    pd.DataFrame(found.items(), columns=["metric", "value"]).to_csv(out / "metrics.csv", index=False)
    displays = {
        "confusion": metrics.ConfusionMatrixDisplay.from_predictions(labels, scores > 0.5),
        "roc": metrics.RocCurveDisplay.from_predictions(labels, scores),
        "calibration": calibration.CalibrationDisplay.from_predictions(labels, scores),
    }
    for name, display in displays.items():
        for suffix in ("png", "pdf"):
            display.figure_.savefig(out / f"{name}.{suffix}")


if __name__ == "__main__":
    main(*sys.argv[1:])
