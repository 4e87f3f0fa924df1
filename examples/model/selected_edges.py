"""A scikit-learn pipeline: keep the edges that differ most between classes, then logistic regression."""

from sklearn.feature_selection import SelectPercentile
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def pipeline(percent: float, c: float):
    return make_pipeline(
        SelectPercentile(percentile=percent), StandardScaler(), LogisticRegression(C=c, max_iter=1000)
    )
