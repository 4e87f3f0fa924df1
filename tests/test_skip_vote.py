"""Skip-Vote-Net against a plain reading of its paper, and the SVM against scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from benchmarks.usual_skip_vote import UsualSkipVote
from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.models.base import Shapes
from fmri_cli.models.skip_vote import SkipVote
from fmri_cli.models.svm import Svm


def network(regions, filters, **keys):
    keys = {"detail": True, "skips": True, "dropout": 0.0} | keys
    return SkipVote(Shapes(2, {"connectivity": (regions, regions)}), filters, **keys)


def test_the_full_network_has_the_size_that_the_paper_implies():
    model = network(116, 64)
    sizes = {name: sum(p.numel() for p in part.parameters()) for name, part in model.named_children()}
    expected = {"block1": 768, "block2": 82_176, "block3": 328_192, "block4": 2_294_784, "head": 82_946}
    assert {name: size for name, size in sizes.items() if size} == expected


def test_outputs_and_gradients_match_plain_convolutions(device):
    torch.manual_seed(0)
    ours, usual = network(29, 3).to(device), UsualSkipVote(29, 2, 3, dropout=0.0).to(device)
    for values in ours.parameters():
        values.data += 0.1 * torch.randn_like(values)  # the biases start at zero
    usual.copy(ours)
    images = torch.randn(4, 29, 29, device=device)
    with torch.backends.cudnn.flags(allow_tf32=False):
        outputs = [model(images) for model in (ours, usual)]
        sum(outputs).square().sum().backward()
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    for mine, theirs in zip(ours.parameters(), usual.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad.view_as(mine), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("regions", [2, 5, 29])
def test_ablations_drop_their_part(regions):
    no_detail, no_skips = network(regions, 2, detail=False), network(regions, 2, skips=False)
    assert not any("detail" in name for name, _ in no_detail.named_parameters())
    assert no_skips.block4.approximation.in_channels == 8
    for model in (no_detail, no_skips):
        assert model(torch.randn(3, regions, regions)).shape == (3, 2)
    assert not no_detail.block1(torch.zeros(1, 1, regions, regions)).any()


@pytest.mark.parametrize("gamma", ["scale", 0.01])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_svm_decides_as_scikit_learns_does(classes, gamma, device):
    random = np.random.default_rng(0)
    labels = np.arange(120) % classes
    edges = (0.4 + random.normal(size=(120, 20)) + 0.4 * labels[:, None]).astype(np.float32)
    rows = torch.arange(80, device=device)
    train = TrainingScans(ScanInputs({"edges": torch.tensor(edges, device=device)}), rows, rows)
    model = Svm(Shapes(classes, {"edges": (20,)}), 2.0, gamma).to(device)
    model.fit(train, torch.tensor(labels[:80], device=device))
    logits = model(torch.tensor(edges[80:], device=device)).numpy(force=True)
    expected = SVC(C=2.0, gamma=gamma).fit(edges[:80], labels[:80]).decision_function(edges[80:])
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0] if classes == 2 else logits, expected, atol=5e-3)
