"""The GCN, GAT and GraphSAGE branches against PyTorch Geometric's sparse layers, and their ensemble."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from benchmarks.usual_gnn_ensemble import UsualEnsemble, to_sample
from fmri_cli.core.errors import UserError
from fmri_cli.features.graphs import Graph
from fmri_cli.models import gnn_ensemble
from fmri_cli.models.base import Shapes
from fmri_cli.models.gnn import GatLayer, GcnLayer, SageLayer
from fmri_cli.models.gnn_ensemble import GnnEnsemble
from fmri_cli.models.neighbours import Edges, Matrices
from fmri_cli.training.store import load_fit
from tests.helpers import QUICK, SMALL, run, score

pytestmark = pytest.mark.usefixtures("no_figures")
SETTINGS = {
    "hidden": 6,
    "layers": 3,
    "heads": 2,
    "gcn_dropout": 0,
    "gat_dropout": 0,
    "sage_dropout": 0,
    "readout": "region",
    "combine": "embeddings",
    "head_hidden": 5,
    "training": "joint",
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def scans(regions=11):
    """Connectivity and graphs. In the first scan a region is dead, and so has no neighbours."""
    nodes = torch.randn(3, regions, regions)
    nodes[0, -1] = nodes[0, :, -1] = 0
    return nodes.requires_grad_(), Graph(rule="knn", share=1, k=2).build(nodes.detach())


def collated(nodes, graph):
    return Batch.from_data_list([to_sample(*scan, 0) for scan in zip(nodes, graph, strict=True)])


def ensemble(**changes):
    """With no weight left at zero, so that every one shows in the result."""
    model = GnnEnsemble(Shapes(3, {"connectivity": (11, 11)}), **SETTINGS | changes)
    for weights in model.parameters():
        weights.data.normal_(0, 0.4)
    return model


def gcn():
    ours, theirs = GcnLayer(11, 6), GCNConv(11, 6)
    theirs.lin.weight, theirs.bias = ours.project.weight, ours.bias
    return ours, lambda batch: theirs(batch.x, batch.edge_index, batch.edge_weight).relu()


def gat():
    ours, theirs = GatLayer(11, 6, heads=3), GATConv(11, 2, heads=3)
    theirs.lin.weight, theirs.bias = ours.project.weight, ours.bias
    theirs.att_dst, theirs.att_src = ours.own, ours.other
    return ours, lambda batch: torch.nn.functional.elu(theirs(batch.x, batch.edge_index))


def sage():
    ours, theirs = SageLayer(11, 6), SAGEConv(11, 6)
    theirs.lin_l.weight, theirs.lin_l.bias = ours.project.weight, ours.own.bias
    theirs.lin_r.weight = ours.own.weight
    return ours, lambda batch: theirs(batch.x, batch.edge_index).relu()


@pytest.mark.parametrize("neighbours", [Edges, Matrices])
@pytest.mark.parametrize("pair", [gcn, gat, sage])
def test_a_layers_outputs_and_gradients_match_pyg(pair, neighbours):
    (ours, theirs), (nodes, graph) = pair(), scans()
    for weights in ours.parameters():
        weights.data.normal_(0, 0.5)
    found, expected = ours(nodes, neighbours(graph)).flatten(0, 1), theirs(collated(nodes, graph))
    torch.testing.assert_close(found, expected)
    direction, leaves = torch.randn_like(found), [nodes, *ours.parameters()]
    gradients = (torch.autograd.grad(outputs, leaves, direction) for outputs in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_attention_on_edges_survives_scores_that_are_far_apart():
    graph, values, (own, other) = scans()[1], torch.randn(3, 11, 2, 4), 1000 * torch.randn(2, 3, 11, 2)
    torch.testing.assert_close(*(kind(graph).attend(values, own, other) for kind in (Edges, Matrices)))


@pytest.mark.parametrize("neighbours", [Edges, Matrices])
@pytest.mark.parametrize("readout", ["region", "mean", "mean_max"])
def test_the_ensemble_matches_the_sparse_model(readout, neighbours, monkeypatch):
    monkeypatch.setattr(gnn_ensemble, "neighbours_in", neighbours)
    ours, usual = ensemble(readout=readout), UsualEnsemble(11, 3, **SETTINGS | {"readout": readout})
    usual.load_state_dict(usual.rename(ours.state_dict()))
    nodes, graph = scans()
    found, expected = ours(nodes, graph), usual(collated(nodes, graph))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    (found.square().sum() + expected.square().sum()).backward()
    ours_gradients, gradients = ({name: p.grad for name, p in m.named_parameters()} for m in (ours, usual))
    torch.testing.assert_close(usual.rename(ours_gradients), gradients, atol=1e-3, rtol=1e-3)


def test_away_from_the_cpu_no_shape_depends_on_the_data():
    """Tensors on the meta device have no values, so only a step that a CUDA graph could hold runs there."""
    model = ensemble().to("meta")
    model(*(values.to("meta") for values in [torch.ones(3, 11, 11)] * 2)).sum().backward()
    assert model.branches["gat"].layers[0].own.grad.shape == (2, 3)


@pytest.mark.parametrize("neighbours", [Edges, Matrices])
def test_bf16_agrees_with_fp32(neighbours, monkeypatch):
    monkeypatch.setattr(gnn_ensemble, "neighbours_in", neighbours)
    model, (nodes, graph), results = ensemble(layers=2), scans(), []
    for bf16 in (False, True):
        with torch.autocast("cpu", torch.bfloat16, bf16):
            logits = model(nodes, graph).float()
        results.append(torch.cat([logits.flatten(), torch.autograd.grad(logits.sum(), nodes)[0].flatten()]))
    assert torch.cosine_similarity(*results, dim=0) > 0.99


def test_average_is_the_branches_mean_probability():
    model, batch = ensemble(combine="average"), scans()
    mean = torch.stack([branch(*batch).softmax(1) for branch in model.branches.values()]).mean(0)
    torch.testing.assert_close(model(*batch).softmax(1), mean)


def test_a_stage_trains_its_own_weights_alone():
    model = ensemble(training="staged", combine="logits").eval()
    owners = [set(stage.module.parameters()) for stage in model.stages()]
    assert sum(map(len, owners)) == len(set.union(*owners)) == len(list(model.parameters()))
    head, batch = model.stages()[-1], scans()
    torch.testing.assert_close(head.module(**head.prepare(*batch)), model(*batch))


@pytest.mark.parametrize(
    ("training", "combine", "stages"),
    [
        ("staged", "embeddings", ["gcn", "gat", "sage", "head"]),
        ("staged", "logits", ["gcn", "gat", "sage", "head"]),
        ("staged", "average", ["gcn", "gat", "sage"]),
        ("joint", "embeddings", []),
        ("joint", "logits", []),
        ("joint", "average", []),
    ],
)
def test_every_way_to_train_finds_the_planted_effect(training, combine, stages):
    ways = [f"model.training={training}", f"model.combine={combine}"]
    folder = run(
        "model=gnn_ensemble", *ways, "data.effect=1", "cv=holdout", "train.epochs=10", "baselines=[]"
    )
    fit = load_fit(folder / "fits/gnn_ensemble/repeat0-fold0.json")
    assert list(fit.history.stages) == stages
    assert np.all(np.isfinite(fit.history.curves["train_loss"]))
    assert score(folder) > 0.9


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.heads=5", "model.heads=5 must divide model.hidden=32"),
        ("features.windows={length:20,count:2}", "Set features.windows=null"),
    ],
)
def test_settings_that_cannot_work_are_named(override, message):
    with pytest.raises(UserError, match=message):
        run("model=gnn_ensemble", *SMALL, *QUICK, override)
