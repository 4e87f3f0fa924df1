"""meanMLP, the Brain Network Transformer and BrainNetCNN against plain versions of their equations."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.models import bnt, brainnetcnn, pieces
from fmri_cli.models.base import Shapes

SIZES = {"mean_mlp": [], "bnt": ["model.feed_forward=1024"], "brainnetcnn": ["model.channels=[32,64]"]}


def build(name, regions, *overrides, classes=3, windows=()):
    torch.manual_seed(0)
    recipe = Experiment.of(compose([f"model={name}", "baselines=[]", *overrides])).model
    shapes = {"connectivity": (*windows, regions, regions), "series": (9, regions), "frames": ()}
    return recipe.build(Shapes(classes, shapes))


def inputs_of(model, regions):
    frames = torch.tensor([9, 4, 7, 4, 1])
    series = torch.randn(5, 9, regions) * (torch.arange(9) < frames[:, None])[..., None]
    made = {"connectivity": torch.randn(5, regions, regions), "series": series, "frames": frames}
    return {name: made[name] for name in model.inputs}


def assert_same(model, found, expected):
    """In outputs and in gradients."""
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    direction = torch.randn_like(found)
    gradients = [torch.autograd.grad(out, list(model.parameters()), direction) for out in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "count"), [("mean_mlp", 32_802), ("bnt", 3_980_890), ("brainnetcnn", 933_277)]
)
def test_the_published_sizes_are_within_reach(name, count):
    model = build(name, 200, *SIZES[name], classes=2)
    assert sum(values.numel() for values in model.state_dict().values()) == count


@pytest.mark.parametrize("regions", [2, 7])
@pytest.mark.parametrize("name", SIZES)
def test_dropout_acts_in_training_only_and_scans_do_not_mix(name, regions, device):
    model = build(name, regions).to(device)
    batch = {key: values.to(device) for key, values in inputs_of(model, regions).items()}
    if regions > 2:
        assert not torch.equal(model(**batch), model(**batch))
    logits = model.eval()(**batch)
    assert logits.shape == (5, 3)
    assert torch.equal(logits, model(**batch))
    torch.testing.assert_close(model(**{key: values[1:2] for key, values in batch.items()}), logits[1:2])


@pytest.mark.parametrize("name", SIZES)
def test_off_the_cpu_no_value_is_read_back(name):
    model = build(name, 7).to("meta")
    logits = model(**{key: values.to("meta") for key, values in inputs_of(model, 7).items()})
    logits.sum().backward()
    assert logits.shape == (5, 3)
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_mean_mlp_is_the_mean_of_its_real_frames_logits():
    model = build("mean_mlp", 7).eval()
    series, frames = inputs_of(model, 7).values()

    def plain():
        scans = zip(series, frames, strict=True)
        return torch.stack(
            [model.classify(model.encode(scan[:length]).relu()).mean(0) for scan, length in scans]
        )

    assert_same(model, model(series, frames), plain())
    model, series = model.double(), series.double()  # which takes the masked form, as a GPU does
    assert_same(model, model(series, frames), plain())


@pytest.mark.parametrize("training", [False, True])
def test_a_bnt_layer_is_torchs_transformer_layer(training):
    ours = bnt.EncoderLayer(8, 4, 16, 1e-9).train(training)  # too low to drop anything
    theirs = nn.TransformerEncoderLayer(8, 4, 16, 0, batch_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.project.parameters()
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.merge, ours.widen, ours.narrow
    theirs.norm1, theirs.norm2 = ours.norm1, ours.norm2
    tokens = torch.randn(3, 8, 8)
    assert_same(ours, ours(tokens), theirs(tokens))


def test_bnt_reads_out_through_orthonormal_centres(monkeypatch):
    monkeypatch.setattr(pieces, "_VALUES_IN_CACHE", 5000)  # two scans a piece
    model = build("bnt", 7, "model.clusters=5").eval()
    torch.testing.assert_close(model.centres @ model.centres.T, torch.eye(5))
    matrices = torch.randn(5, 7, 7)
    nodes = model.bottleneck(model.encode(matrices).flatten(1)).view(5, 7, 7)
    assignment = (torch.einsum("bnf,kf->bnk", nodes, model.centres) ** 2).softmax(2)
    clusters = functional.leaky_relu(model.reduce(torch.einsum("bnk,bnf->bkf", assignment, nodes)))
    assert_same(model, model(matrices), model.classify(clusters.flatten(1)))


def test_brainnetcnn_is_its_convolutions():
    model, matrices = build("brainnetcnn", 7).eval(), torch.randn(5, 7, 7)
    edges = matrices.unsqueeze(1)
    for layer in (model.first, model.second):
        outputs = layer.row.out_features
        rows = functional.conv2d(edges, layer.row.weight.view(outputs, -1, 1, 7), layer.row.bias)
        filters = layer.column.weight.view(outputs, 7, -1, 1).transpose(1, 2)
        edges = functional.leaky_relu(rows + functional.conv2d(edges, filters, layer.column.bias), 0.33)
    nodes = functional.conv2d(edges, model.edge_to_node.weight.view(1, -1, 1, 7), model.edge_to_node.bias)
    assert_same(model, model(matrices), model.classify(functional.leaky_relu(nodes.flatten(1), 0.33)))


def test_sorting_filters_as_the_map_does_also_with_ties():
    layer = nn.Linear(4 * 9, 1, bias=False)
    rows, columns = torch.randint(-2, 3, (2, 9, 4)).float(), torch.randint(-2, 3, (2, 4, 9)).float()
    expected = layer(brainnetcnn.edge_map(rows, columns).flatten(2)).squeeze(2)
    assert_same(layer, brainnetcnn.filter_by_sorting(rows, columns, layer.weight), expected)


@pytest.mark.parametrize("name", ["bnt", "brainnetcnn"])
def test_windows_are_refused(name):
    with pytest.raises(UserError, match=r"features\.windows=null"):
        build(name, 7, windows=(3,))


@pytest.mark.parametrize("name", SIZES)
def test_half_precision_gives_nearly_the_same(name):
    model = build(name, 7).eval()
    batch = inputs_of(model, 7)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(**batch)
    rounded.sum().backward()
    torch.testing.assert_close(rounded.float(), model(**batch), atol=0.03, rtol=0)
