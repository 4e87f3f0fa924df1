"""The volume model against its oracles, and what it may learn from."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch

from benchmarks import usual_volume_ecc as usual
from fmri_cli.core.errors import UserError
from fmri_cli.models import volume_encoder
from fmri_cli.models.base import Shapes
from fmri_cli.models.volume_encoder import Augmentation
from fmri_cli.models.volume_graph import EdgeConv, connectivity, edge_labels
from fmri_cli.training.store import load_fit
from tests.helpers import cohort_of, prepare, read, run, score
from tests.painting import painted_table, save

pytestmark = pytest.mark.usefixtures("no_figures")

NARROW = ["features.volumes.size=6", "model.channels=[2,3]", "model.width=4", "model.hidden=4"]
TINY = ["model=volume_ecc", *NARROW, "model.regions=7", "model.graph_widths=[5,3]"]
PAPER = ["experiment=paper_volume", "data=synthetic", *TINY[1:], "model.dense=6", "train.draws=1"]
PEOPLE = ["data.size=20", "data.regions=8", "data.length=40"]
ONE_FOLD = ["cv=holdout", "cv.test=0.3", "cv.validation=0.3", "baselines=[]"]


def built(*overrides):
    """A model with no weight left at zero, and four rows of its inputs."""
    recipe, cohort, _, engine = prepare(*overrides, *PEOPLE, *ONE_FOLD)
    batch = engine.inputs(recipe, cohort).batch(recipe.inputs, torch.arange(4))
    torch.manual_seed(0)
    model = recipe.build(Shapes.of(3, batch)).eval()
    for values in model.parameters():
        values.data += 0.1 * torch.randn_like(values)
    return model, batch


def weights(folder):
    return load_fit(next(folder.glob("fits/*/repeat0-fold0.json")))


@pytest.mark.parametrize("regions", [2, 6, 9, 39])
def test_edge_labels_and_convolution_equal_nnconv(regions):
    torch.manual_seed(regions)
    signals, ours = torch.randn(3, 1, 10, regions, requires_grad=True), EdgeConv(10, 4)
    labels = edge_labels(connectivity(signals, torch.ones(3, 1), "correlation"))
    graphs, theirs = Batch.from_data_list([usual.to_graph(clip[0]) for clip in signals]), usual.nn_conv(ours)
    found = ours(signals[:, 0].mT, ours.graph(labels)).flatten(0, 1)
    expected = theirs(graphs.x, graphs.edge_index, graphs.edge_attr).relu()
    torch.testing.assert_close(found, expected)
    gradients = torch.autograd.grad(found.square().sum(), [signals, ours.filters.weight])
    oracle = torch.autograd.grad(expected.square().sum(), [signals, theirs.nn.weight])
    torch.testing.assert_close(gradients[0], oracle[0])
    torch.testing.assert_close(gradients[1].view(4, 4, 10).permute(2, 1, 0).flatten(0, 1), oracle[1])


def test_the_papers_model_equals_the_usual_one(monkeypatch):
    monkeypatch.setattr(volume_encoder, "_VOXELS_AT_ONCE", 7 * 6**3)
    ours, batch = built(*PAPER)
    encoder, head = usual.UsualEncoder(ours, (2, 3)).eval(), usual.UsualGraphHead(ours).eval()
    signals = encoder.signals(batch["volumes"])
    torch.testing.assert_close(ours.stages()[0].module.eval()(**batch), encoder(batch["volumes"]))
    torch.testing.assert_close(ours(**batch), head(Batch.from_data_list(list(map(usual.to_graph, signals)))))

    states, _ = encoder.lstm(ours.encoder.sequences(batch["volumes"].unsqueeze(1), None)[:, 0])
    attention = encoder.attention(states, states, states, average_attn_weights=False)[1]
    described = ours.describe(**batch)
    torch.testing.assert_close(described["attention_weights"], attention)
    torch.testing.assert_close(described["signals"], signals)
    assert "attention" not in described  # latent regions are not places


def test_connectivity_leaves_out_padding_and_survives_a_dead_region():
    signals = torch.randn(1, 3, 10, 5, generator=torch.manual_seed(0), requires_grad=True)
    shares, used = torch.tensor([[0.5, 0.5, 0]]), signals[0, :2].flatten(0, 1).numpy(force=True).T
    precision = np.linalg.inv(np.corrcoef(used) + np.eye(5))
    partial = 2 * np.eye(5) - precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
    oracles = {"correlation": np.corrcoef(used), "covariance": np.cov(used, bias=True), "partial": partial}
    for measure, expected in oracles.items():
        np.testing.assert_allclose(connectivity(signals, shares, measure)[0].detach(), expected, atol=1e-5)
        dead = connectivity(signals * torch.arange(5), shares, measure)
        assert not dead[0, 0, 1:].any()
        assert torch.autograd.grad(dead.sum(), signals)[0].isfinite().all()


def test_augmentation_moves_a_clip_as_one_and_within_its_limits():
    torch.manual_seed(0)
    places = torch.stack(torch.meshgrid(*[torch.arange(13.0) - 6] * 3, indexing="ij"))
    ramps, none = places.expand(200, -1, -1, -1, -1), dict.fromkeys(["noise", "degrees", "scale", "shift"], 0)

    def moved(**keys):
        """Where the centre, and the points two voxels from it along each axis, were sampled."""
        sampled = Augmentation(**none | keys)(ramps)
        centre = sampled[..., 6, 6, 6]
        steps = [sampled[..., 8, 6, 6], sampled[..., 6, 8, 6], sampled[..., 6, 6, 8]]
        return centre, (torch.stack(steps, -1) - centre[..., None]) / 2

    assert torch.equal(Augmentation(**none)(ramps), ramps)
    assert 0.95 < moved(shift=1)[0].abs().max() < 1.001
    assert 0.045 < (moved(scale=0.05)[1] - torch.eye(3)).abs().max() < 0.0501
    rotations = moved(degrees=20)[1]
    torch.testing.assert_close(rotations @ rotations.mT, torch.eye(3).expand(200, 3, 3), atol=1e-4, rtol=0)
    assert 19 < ((rotations.diagonal(0, 1, 2).sum(1) - 1) / 2).min().acos().rad2deg() < 20.01
    assert (Augmentation(**none | {"noise": 0.1})(ramps) - ramps).std() == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("nodes", ["signals", "connectivity"])
@pytest.mark.parametrize("mode", ["latent", "atlas"])
def test_a_whole_scans_prediction_ignores_its_padding_and_its_batch(mode, nodes):
    model, batch = built(*TINY, f"model.mode={mode}", f"model.nodes={nodes}", "features.segments.length=null")
    row = int(batch["frames"].argmin())
    alone = {name: values[row : row + 1] for name, values in batch.items()}
    alone["volumes"] = alone["volumes"][:, : batch["frames"][row]]
    assert alone["volumes"].shape[1] // 10 < batch["volumes"].shape[1] // 10
    torch.testing.assert_close(model(**alone)[0], model(**batch)[row])
    for name, values in model.describe(**alone).items():
        torch.testing.assert_close(values[0], model.describe(**batch)[name][row, : values.shape[1]])
    if mode == "atlas":
        assert model.describe(**batch)["attention"].shape == (4, 8)


@pytest.mark.parametrize("variant", [[], ["model.mode=atlas", "model.fine_tune=true"]])
def test_test_peoples_images_reach_neither_stage(variant):
    keys = [*painted_table(cohort_of(*PEOPLE)), *TINY, *variant, *ONE_FOLD, "train.epochs=2"]
    before = run(*keys, "out=before", "cache=cold1")
    table, random = pd.read_csv("scans.csv"), np.random.default_rng(0)
    tested = table["person"].isin(read(before, "predictions.csv")["person"])
    for path in table.loc[tested, "path"]:
        save(path, random.normal(5, 40, (*nibabel.load(path).shape[:3], 85)).astype(np.float32))
    table.loc[tested, "label"] = table["label"].map({"control": "patient", "patient": "control"})
    table.to_csv("scans.csv", index=False)
    before, after = weights(before), weights(run(*keys, "out=after", "cv.splits=before/splits.csv"))
    assert before.history == after.history
    assert list(before.history.stages) == ["encoder", "graph"]
    for name, values in before.state.items():
        np.testing.assert_array_equal(values, after.state[name], err_msg=name)
    assert not np.array_equal(before.probabilities, after.probabilities)


def test_the_encoder_is_pretrained_and_then_frozen_unless_fine_tuned():
    keys = [*TINY, *PEOPLE, *ONE_FOLD, "model.pretrain_epochs=3", "train.monitor=null"]
    short, frozen, tuned = (
        weights(run(*keys, *more)).state
        for more in (["train.epochs=3"], ["train.epochs=4"], ["train.epochs=4", "model.fine_tune=true"])
    )
    assert short["model.encoder.project.weight"].any()  # it starts at zero
    assert not np.array_equal(short["model.graph.layers.0.own.bias"], frozen["model.graph.layers.0.own.bias"])
    for name in filter(lambda name: name.startswith("model.encoder."), short):
        np.testing.assert_array_equal(short[name], frozen[name], err_msg=name)
        assert not np.array_equal(frozen[name], tuned[name]), name


@pytest.mark.parametrize(
    "variant", ["model.mode=atlas", "model.heads=0 model.graph=none", "model.heads=0 model.graph=gcn"]
)
def test_the_variants_learn(variant, device):
    data = ["data.size=100", "data.regions=8", "data.length=80", "data.effect=1", "data.sites=1"]
    keys = [*TINY, "model.graph_widths=[16]", "train.epochs=8", "train.lr=0.01", f"device={device}"]
    assert score(run(*data, *keys, *variant.split(), *ONE_FOLD)) > 0.8


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("model.clip=41", "more than an example's 40 frames"),
        ("model.heads=3", "must divide twice model.hidden"),
        ("model.mode=atlas features.volumes.regions=latent", "needs features.volumes.regions=atlas"),
        ("model.augment.scale=2", "model.augment.scale=2 is not possible"),
    ],
)
def test_impossible_settings_are_named(key, words):
    with pytest.raises(UserError, match=words):
        run(*TINY, *PEOPLE, *ONE_FOLD, *key.split())
