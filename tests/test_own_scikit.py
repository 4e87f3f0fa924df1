"""A user's own scikit-learn classifier."""

from textwrap import dedent

import numpy as np
import pytest
import torch

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.models.base import Shapes
from fmri_cli.models.scikit import Scikit
from tests.own_models import run_mine, write

pytestmark = pytest.mark.usefixtures("no_figures", "own")
SKLEARN = """
import numpy as np
from sklearn import calibration, decomposition, ensemble, linear_model, model_selection, neighbors
from sklearn import neural_network, pipeline, preprocessing, svm

def halve(values):
    return values / 2

def make():
    return {}
"""


def fitted(own, expression, people=None, classes=2, seed=0):
    """The adapter after its fit, the edges of 36 scans and their labels."""
    write(own, SKLEARN.format(expression), "mine.make")
    recipe = Experiment.of(compose(["model=mine", "baselines=[]", f"seed={seed}"])).model
    people = torch.arange(36) if people is None else people
    labels = people % classes
    edges = torch.randn(36, 6, generator=torch.Generator().manual_seed(0)) + 4 * torch.eye(6)[labels]
    model = recipe.build(Shapes(classes, {"edges": (6,)}))
    model.fit(TrainingScans(ScanInputs({"edges": edges}), torch.arange(36), people), labels)
    return model, edges, labels


@pytest.mark.parametrize(
    ("expression", "classes"),
    [
        ("svm.LinearSVC()", 2),
        ("svm.SVC()", 3),
        ("linear_model.RidgeClassifierCV()", 3),
        ("ensemble.RandomForestClassifier(5)", 3),
        ("ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=2)", 2),
        ("neighbors.KNeighborsClassifier()", 2),
        ("neural_network.MLPClassifier(8, learning_rate_init=0.1)", 2),
        ("calibration.CalibratedClassifierCV(svm.LinearSVC())", 2),
        ("model_selection.GridSearchCV(svm.SVC(), dict(C=[1, 2]), scoring='roc_auc', cv=2)", 2),
        (
            "pipeline.make_pipeline(preprocessing.FunctionTransformer(halve), svm.SVC())",
            2,
        ),
    ],
)
def test_classifiers_rank_the_right_way_and_load_again(expression, classes, own):
    model, edges, labels = fitted(own, expression, classes=classes)
    assert (model(edges).argmax(1) == labels).float().mean() > 0.9
    again = Scikit(Shapes(classes, {"edges": (6,)}), "mine.make", 0)
    again.load_state_dict(model.state_dict())
    assert torch.equal(again(edges), model(edges))


def test_people_weigh_equally_in_every_step_that_takes_weights(own):
    people = torch.tensor([0] * 25 + list(range(1, 12)))
    steps = "pipeline.make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(3), svm.SVC())"
    search = f"model_selection.GridSearchCV({steps}, dict(svc__C=[1]), cv=model_selection.LeaveOneGroupOut())"
    model, edges, _ = fitted(own, search, people)
    of_people = torch.cat([edges[:25].mean(0, keepdim=True), edges[25:]]).mean(0)
    np.testing.assert_allclose(model.classifier.best_estimator_[0].mean_, of_people, atol=1e-6)


def test_the_seed_reaches_every_part_that_has_none(own):
    forests = (
        "[('a', ensemble.ExtraTreesClassifier(2)), ('b', ensemble.ExtraTreesClassifier(2, random_state=9))]"
    )
    model, *_ = fitted(own, f"ensemble.VotingClassifier({forests}, voting='soft')", seed=5)
    assert [forest.random_state for forest in model.classifier.estimators_] == [5, 9]
    assert Experiment.of(compose(["model=mine", "seed=5"])).ignored == ()
    assert run_mine("seed=1") != run_mine("seed=2")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "must return a scikit-learn classifier, not NoneType"),
        ("svm.SVC(cost=1)", r"could not be built.*'cost'\n.*mine\.py, line 12"),
        (
            "pipeline.make_pipeline(preprocessing.FunctionTransformer(lambda x: x), svm.SVC())",
            "use no lambda",
        ),
    ],
)
def test_a_mistake_in_a_classifier_gets_a_message(expression, message, own):
    with pytest.raises(UserError, match=message):
        fitted(own, expression)


def test_a_saved_fit_may_hold_only_what_its_model_is_made_of(own):
    from skops import io

    model, *_ = fitted(own, "svm.SVC()")
    with pytest.raises(UserError, match=r"holds textwrap\.dedent, which is not safe"):
        model.load_state_dict({"_extra_state": torch.tensor(list(io.dumps([dedent])), dtype=torch.uint8)})
