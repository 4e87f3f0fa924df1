"""The pools that can stand in for DG-Pool, the series branch alone, and a look inside GNN-LSTM."""

import pytest
import torch
from torch_geometric.nn import GCNConv, SAGPooling, dense_diff_pool
from torch_geometric.nn.aggr import AttentionalAggregation
from torch_geometric.utils import dense_to_sparse

from fmri_cli.features.graphs import Graph, gcn_normalise
from fmri_cli.models.base import Shapes
from fmri_cli.models.gnn_lstm import GnnLstm, last_states
from fmri_cli.models.lstm import Lstm
from fmri_cli.models.pooling import POOLS, AttentionPool, DiffPool, SagPool
from tests.helpers import run, score

TOP = Graph(rule="top", share=0.3, k=1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def gnn_lstm(pool, readout="region"):
    model = GnnLstm(Shapes(3, {"connectivity": (5, 9, 9)}), 4, 2, 0.5, 1, 0.5, True, 0, readout, pool)
    model.head.reset_parameters()
    nodes = torch.randn(3, 5, 9, 9)
    return model.eval(), {
        "connectivity": nodes,
        "gcn_graph": gcn_normalise(TOP.build(nodes)),
        "series": torch.randn(3, 12, 9),
        "frames": torch.tensor([12, 5, 8]),
    }


def test_sag_pool_matches_pyg():
    nodes, graph = torch.randn(10, 4), TOP.build(torch.randn(10, 10))
    ours, theirs = SagPool(10, 4, keep=0.5, prior=0), SAGPooling(4, 0.5, GCNConv)
    theirs.gnn.lin.weight.data = ours.direction.data[None]
    theirs.select.weight.data.fill_(1)
    expected, *_, kept, _ = theirs(nodes, *dense_to_sparse(graph), attn=nodes)
    # PyG's own call leaves the edges' weights out of the score.
    edges, weights = dense_to_sparse(graph)
    torch.testing.assert_close(
        ours.scores(nodes[None], gcn_normalise(graph)[None])[0], theirs.gnn(nodes, edges, weights)[:, 0]
    )
    pooled, mask, _ = ours(nodes[None], gcn_normalise(graph.sign())[None])
    assert mask[0].nonzero()[:, 0].tolist() == sorted(kept.tolist())
    torch.testing.assert_close(pooled[0, kept], expected)


def test_diff_pool_matches_pyg_for_each_scan():
    nodes, graph = torch.randn(3, 10, 4), gcn_normalise(TOP.build(torch.randn(3, 10, 10)))
    pool = DiffPool(10, 4, keep=0.3, prior=0)
    pooled, _, loss = pool(nodes, graph)
    for scan in range(3):
        assignments = pool.assign(graph[scan] @ nodes[scan])
        expected, _, link_loss, entropy = dense_diff_pool(nodes[scan], graph[scan], assignments)
        torch.testing.assert_close((pooled[scan], loss[scan]), (expected[0], link_loss + entropy))


def test_attention_pool_is_pygs_attention_on_the_regions_that_it_keeps():
    nodes, every, half = torch.randn(1, 10, 4), AttentionPool(10, 4, 1, 0), AttentionPool(10, 4, 0.5, 0)
    half.load_state_dict(every.state_dict())
    gate = torch.nn.Linear(4, 1)
    gate.weight.data = every.direction.data[None]
    weighted = every(nodes, None)[0]
    torch.testing.assert_close(weighted.mean(1), AttentionalAggregation(gate)(nodes[0]))
    best = gate(nodes) > gate(nodes).median()
    torch.testing.assert_close(half(nodes, None)[0], weighted * best)


@pytest.mark.parametrize("readout", ["region", "mean_max"])
@pytest.mark.parametrize("pool", POOLS)
def test_every_pool_treats_each_scan_alone_and_trains_all_weights(pool, readout):
    model, batch = gnn_lstm(pool, readout)
    logits, loss = model(**batch)
    alone = model(**{name: values[1:2] for name, values in batch.items()})
    torch.testing.assert_close(alone, (logits[1:2], loss[1:2]))
    assert loss.any() == (pool in ("dg", "diff"))
    (logits.square().sum() + loss.sum()).backward()
    assert [name for name, weights in model.named_parameters() if not weights.grad.any()] == []


@pytest.mark.parametrize("pool", POOLS)
def test_region_scores_are_the_pools_gates(pool):
    model, batch = gnn_lstm(pool)
    seen = []
    model.pool.register_forward_hook(lambda _, inputs, outputs: seen.extend([inputs[0], *outputs]))
    model(**batch)
    (nodes, pooled, mask, _), scores = seen, model.region_scores(**batch)
    if pool in ("none", "diff"):
        assert scores is None
    else:
        torch.testing.assert_close(pooled, nodes * (scores * mask).unsqueeze(-1))


def test_window_states_are_those_of_the_first_recurrence():
    model, batch = gnn_lstm("dg")
    states, (convolved, graph) = model.window_states(**batch), model._convolved(*list(batch.values())[:2])
    assert states.shape == (3, 5, 9, 4)
    for window in range(1, 6):
        expected = last_states(model.cells[0], 1, convolved[0][:window], graph[:window])[0]
        torch.testing.assert_close(states[:, window - 1], expected)


@pytest.mark.parametrize("readout", ["last", "mean"])
def test_lstm_reads_each_scans_own_frames(readout):
    model = Lstm(Shapes(3, {"series": (20, 5)}), 4, 0.5, readout).eval()
    model.head.reset_parameters()
    series = torch.randn(2, 20, 5)
    states, _ = model.series.lstm(series[1, :7])
    expected = model.head(states[-1] if readout == "last" else states.mean(0))
    torch.testing.assert_close(model(series, torch.tensor([20, 7]))[1], expected)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("ablation", ["skip=1", "pool=none", "pool=diff", "pool=sag", "pool=attention"])
def test_every_ablation_finds_the_planted_effect(ablation):
    small = ["features.windows.count=2", "model.hidden=8", "train.epochs=8", "train.lr=1e-2", "cv=holdout"]
    assert score(run("model=gnn_lstm", f"model.{ablation}", *small, "data.effect=1", "baselines=[]")) > 0.85
