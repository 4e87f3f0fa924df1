"""The models against independent implementations, and what every model must do."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge, RidgeCV
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv
from torch_geometric.utils import dense_to_sparse

from benchmarks.usual_gnn_lstm import UsualGnnLstm, to_sample
from fmri_cli.features.graphs import Graph, gcn_normalise
from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.models.base import Shapes
from fmri_cli.models.calibration import calibrate
from fmri_cli.models.gnn_lstm import GnnLstm
from fmri_cli.models.layers import Dropout, GraphConv
from fmri_cli.models.linear import Linear
from fmri_cli.models.pooling import DGPool
from fmri_cli.models.ridge import Problem
from tests.helpers import ABIDE, QUICK, SMALL, options, read, run, score

pytestmark = pytest.mark.usefixtures("no_figures")
TOP = Graph(rule="top", share=0.3, k=1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_graph_convolution_matches_pyg():
    nodes, graph = torch.randn(9, 5, requires_grad=True), TOP.build(torch.randn(9, 9))
    ours, theirs = GraphConv(5, 4, self_term=False), GCNConv(5, 4, bias=False)
    theirs.lin.weight.data = ours.project.weight.data
    found, expected = (
        ours(nodes[None], gcn_normalise(graph)[None])[0],
        theirs(nodes, *dense_to_sparse(graph)).relu(),
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found.square().sum(), [nodes, ours.project.weight]),
        torch.autograd.grad(expected.square().sum(), [nodes, theirs.lin.weight]),
    )


@pytest.mark.parametrize(
    ("skip", "windows", "self_term", "readout"),
    [(1, 3, True, "region"), (2, 6, True, "region"), (2, 5, False, "mean_max"), (4, 7, False, "region")],
)
def test_gnn_lstm_matches_the_step_by_step_sparse_model(skip, windows, self_term, readout):
    settings = {
        "hidden": 6,
        "skip": skip,
        "keep": 0.5,
        "region_prior": 0.1 * self_term,
        "dropout": 0,
        "self_term": self_term,
        "forget_bias": 1,
        "readout": readout,
        "pool": "dg",
    }
    ours = GnnLstm(Shapes(3, {"connectivity": (windows, 9, 9)}), **settings)
    usual = UsualGnnLstm(9, 3, **settings)
    ours.head.reset_parameters()
    usual.load_state_dict(usual.rename(ours.state_dict()))
    nodes, series, frames = torch.randn(4, windows, 9, 9), torch.randn(4, 20, 9), torch.tensor([20, 7, 13, 1])
    graph = TOP.build(nodes)
    batch = next(
        iter(DataLoader([to_sample(*scan, 0) for scan in zip(nodes, graph, series, frames, strict=True)], 4))
    )
    found, expected = ours(nodes, gcn_normalise(graph), series, frames), usual(*batch[:3])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    for logits, pool_loss in (found, expected):
        (logits.square().sum() + pool_loss.sum()).backward()
    ours_gradients, gradients = ({name: p.grad for name, p in m.named_parameters()} for m in (ours, usual))
    torch.testing.assert_close(usual.rename(ours_gradients), gradients, atol=1e-3, rtol=1e-3)


def test_padding_after_a_scan_does_not_reach_its_prediction():
    model = GnnLstm(Shapes(2, {"connectivity": (2, 5, 5)}), 4, 2, 0.5, 1, 0.5, True, 0, "region", "dg").eval()
    model.head.reset_parameters()
    nodes, series, frames = torch.randn(1, 2, 5, 5), torch.randn(1, 30, 5), torch.tensor([12])
    graph = gcn_normalise(TOP.build(nodes))
    torch.testing.assert_close(
        model(nodes, graph, series, frames), model(nodes, graph, series[:, :12], frames)
    )


def test_dg_pool_loss_has_its_derived_minimum():
    pool = DGPool(6, 1, keep=0.5, prior=0)
    pool.direction.data.fill_(2)
    pooled, mask, loss = pool(torch.tensor([5.0, 1, 5, 1, 1, 5]).view(1, 6, 1), None)
    assert mask.tolist() == [[1, 0, 1, 0, 0, 1]]
    assert loss.item() == pytest.approx(0.3133, abs=1e-4)
    torch.testing.assert_close(pooled[..., 0], mask * 5 * torch.tensor(1.0).sigmoid())


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    layer, ones = Dropout(rate), torch.ones(999, 401)
    dropped = layer(ones)
    for part in dropped.flatten()[:-3].view(-1, 4).T:  # each quarter of a 64-bit draw
        assert (part == 0).float().mean() == pytest.approx(rate, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert torch.equal(layer.eval()(ones), ones)


@pytest.mark.parametrize("features", [5, 80])
@pytest.mark.parametrize("spectrum", ["rows", "gram"])
def test_ridge_path_matches_scikit_learn(features, spectrum):
    random = np.random.default_rng(0)
    values, targets = random.normal(3, 2, (30, features)), np.eye(3)[random.integers(3, size=30)]
    problem, rows = (
        Problem(torch.tensor(targets), torch.ones(30, 1).double() / 30**0.5, [0.01, 2.0]),
        torch.tensor(values),
    )
    found = problem.spectrum_of_rows(rows) if spectrum == "rows" else problem.spectrum_of_gram(rows @ rows.T)
    duals, left_out, _ = problem.path(*found)
    for index, alpha in enumerate(values.var(0).sum() * np.array([0.01, 2.0])):
        np.testing.assert_allclose(
            duals[index].T.numpy() @ values, Ridge(alpha).fit(values, targets).coef_, atol=1e-8
        )
        search = RidgeCV([alpha], store_cv_results=True).fit(values, targets)
        np.testing.assert_allclose(
            (left_out[index].numpy() - targets) ** 2, search.cv_results_[..., 0], atol=1e-8
        )


@pytest.mark.parametrize("features", [3, 300])
def test_people_who_are_all_alike_get_the_class_shares(features):
    inputs, rows = ScanInputs({"edges": torch.rand(features).expand(20, -1)}), torch.arange(20)
    model = Linear(Shapes(2, {"edges": (features,)}), (0.001, 1))
    model.fit(TrainingScans(inputs, rows, rows), (rows < 5).long())
    np.testing.assert_allclose(model(edges=torch.rand(4, features)).softmax(1)[:, 1], 0.25, atol=0.02)


def test_calibration_recovers_the_true_odds_and_never_reverses_them():
    scores = torch.randn(20_000, 2).double()
    labels = torch.multinomial((2 * scores + torch.tensor([0, 1])).softmax(1), 1)[:, 0]
    targets = torch.eye(2).double()[labels]
    slope, offsets = calibrate(scores, targets)
    assert (slope, float(offsets[1] - offsets[0])) == pytest.approx((2, 1), abs=0.1)
    assert 0 < calibrate(-scores, targets)[0] < 0.01


def test_majority_predicts_the_training_peoples_shares():
    folder = run("model=majority", *SMALL, *QUICK, "data.size=31", "data.rescanned=0.5")
    labels = read(folder, "cohort.csv").groupby("person")["label"].first()
    for _, fold in read(folder, "predictions.csv").groupby("fold"):
        np.testing.assert_allclose(
            fold["p_patient"], (labels.drop(fold["person"]) == "patient").mean(), atol=1e-6
        )


@pytest.mark.parametrize("connectivity", options("connectivity"))
def test_linear_finds_the_planted_effect(connectivity, device):
    assert (
        score(run("model=linear", f"connectivity={connectivity}", "baselines=[]", f"device={device}")) > 0.8
    )


@pytest.mark.real_data
def test_linear_on_the_benchmark_cohort(real_data):
    cohort = ["data.strategy=nofilt_noglobal", "data.atlas=cc200", "data.max_motion=null"]
    folder = run("model=linear", *ABIDE, f"data.root={real_data}", *cohort, "cache_gb=0")
    pooled = read(folder, "metrics.csv").query("metric == 'auc_pooled'").set_index("model")["value"]
    assert 0.785 <= pooled["linear"] < 0.82  # more would point to a leak
    assert 0.55 < pooled["demographics"] < 0.65
