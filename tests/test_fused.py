"""The CPU's fused forms against each model's own definition, which float64 takes, with dropout on."""

import copy

import pytest
import torch

from fmri_cli.features.graphs import Graph, gcn_normalise
from fmri_cli.models import fused
from fmri_cli.models.base import Shapes
from fmri_cli.models.bnt import Bnt
from fmri_cli.models.fused.winograd import Winograd
from fmri_cli.models.gnn_lstm import GnnLstm
from fmri_cli.models.lstm import Lstm
from fmri_cli.models.mean_mlp import MeanMlp
from fmri_cli.models.skip_vote import SkipVote
from fmri_cli.training.adam import Adam
from fmri_cli.training.network import split_output

both_modes = pytest.mark.parametrize("training", [True, False])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def results(model, batch, dtype):
    """The output, and its gradients for the weights and for the inputs that `explain` attributes."""
    model = copy.deepcopy(model).to(dtype)
    batch = {k: v.to(dtype, copy=True) if v.is_floating_point() else v for k, v in batch.items()}
    wanted = dict(model.named_parameters())
    wanted |= {name: batch[name].requires_grad_() for name in ("connectivity", "series") if name in batch}
    torch.manual_seed(1)
    output = split_output(model(**batch))[0]
    for _ in range(2):  # `explain` goes back through one graph for each class
        gradients = torch.autograd.grad(
            output.sin().sum(), list(wanted.values()), retain_graph=True, materialize_grads=True
        )
    return {"output": output, **dict(zip(wanted, gradients, strict=True))}


def assert_same(model, **batch):
    for values in model.parameters():
        values.data += 0.02 * torch.randn_like(values)  # heads and biases start at zero
    assert fused.applies(torch.zeros(1)) and not fused.applies(torch.zeros(1).double())
    found, expected = (results(model, batch, dtype) for dtype in (torch.float32, torch.float64))
    for name, values in expected.items():
        tolerance = 2e-4 * values.abs().max().item() + 1e-8
        torch.testing.assert_close(found[name].double(), values, atol=tolerance, rtol=0, msg=name)


@both_modes
@pytest.mark.parametrize(("skip", "windows", "self_term"), [(1, 1, True), (2, 5, True), (3, 7, False)])
def test_gnn_lstm(skip, windows, self_term, training):
    shapes = Shapes(2, {"connectivity": (windows, 9, 9)})
    model = GnnLstm(shapes, 8, skip, 0.7, 1, 0.3, self_term, 1, "region", "sag").train(training)
    nodes = torch.randn(3, windows, 9, 9)
    graph = gcn_normalise(Graph(rule="top", share=0.2, k=1).build(nodes))
    series, frames = torch.randn(3, 12, 9), torch.tensor([9, 1, 4])
    assert_same(model, connectivity=nodes, gcn_graph=graph, series=series, frames=frames)


@pytest.mark.parametrize("readout", ["last", "mean"])
def test_lstm(readout):
    model = Lstm(Shapes(2, {"series": (20, 5)}), 4, 0.3, readout)
    assert_same(model, series=torch.randn(37, 20, 5), frames=torch.randint(1, 20, (37,)))


@pytest.mark.parametrize(("frames", "training"), [([6, 6, 6], True), ([5, 2, 5], False)])
def test_mean_mlp(frames, training):
    model = MeanMlp(Shapes(2, {"series": (6, 5)}), 8, 0.4).train(training)
    assert_same(model, series=torch.randn(3, 6, 5), frames=torch.tensor(frames))


@both_modes
def test_bnt(training):
    model = Bnt(Shapes(2, {"connectivity": (10, 10)}), 2, 3, 12, 4, 5, 0.2).train(training)
    assert_same(model, connectivity=torch.randn(3, 10, 10))


@pytest.mark.parametrize(
    ("shape", "filters", "detail", "skips"),
    [
        ((29, 29), 2, True, True),
        ((3, 14, 14), 2, False, False),
        ((26, 26), 8, True, True),
        ((13, 13), 32, False, True),
        ((5, 5), 3, True, True),
        ((2, 2), 1, True, True),
    ],
)
def test_skip_vote(shape, filters, detail, skips, monkeypatch):
    monkeypatch.setattr("fmri_cli.models.fused.skip_block._LARGE_IMAGE", 2**11)
    model = SkipVote(Shapes(2, {"connectivity": shape}), filters, detail, skips, 0.3)
    assert_same(model, connectivity=torch.randn(2, *shape))


def test_a_gpus_form_of_the_recurrence_serves_bf16_and_graphs_that_need_gradients():
    model = GnnLstm(Shapes(2, {"connectivity": (3, 9, 9)}), 8, 2, 1, 1, 0, True, 1, "region", "none")
    model.head.reset_parameters()
    nodes, rest = torch.randn(2, 3, 9, 9), (torch.randn(2, 4, 9), torch.tensor([4, 2]))
    graph = gcn_normalise(Graph(rule="top", share=0.2, k=1).build(nodes))
    expected = model(nodes, graph, *rest)[0]
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(nodes, graph, *rest)[0].float(), expected, atol=0.02, rtol=0)
    assert torch.autograd.grad(model(nodes, graph.requires_grad_(), *rest)[0].sum(), graph)[0].any()


def test_mean_mlp_skips_padding_in_bf16_too():
    model, series = MeanMlp(Shapes(2, {"series": (6, 5)}), 8, 0.4), torch.randn(2, 6, 5)
    series[0, 3:] = torch.nan
    with torch.autocast("cpu", torch.bfloat16):
        model(series, torch.tensor([3, 6])).sum().backward()
    assert all(values.grad.isfinite().all() for values in model.parameters())


@pytest.mark.parametrize("size", [1, 8, 11])
def test_winograd_is_a_convolution(size):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 5, size, size), (7, 5, 3, 3), (7,))]
    found, expected = (
        [output, *torch.autograd.grad(output.sin().sum(), inputs)]
        for output in (Winograd.apply(*inputs), torch.nn.functional.conv2d(*inputs, padding=1))
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("kind", "torchs"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_adam_steps_as_torchs_does(kind, torchs, device):
    lr = torch.tensor(0.1, device=device)
    ours = [torch.randn(5, device=device, requires_grad=True) for _ in range(3)]
    theirs = copy.deepcopy(ours)
    optimizers = Adam(ours, lr, 0.2, kind), torchs(theirs, lr, weight_decay=0.2, fused=True)
    for weights, optimizer in zip((ours, theirs), optimizers, strict=True):
        for step in range(4):
            optimizer.zero_grad()
            sum(values.cos().sum() for values in weights[: 1 + step % 2]).backward()  # some are not used
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
