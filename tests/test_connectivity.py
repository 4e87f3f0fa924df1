"""Connectivity against nilearn, scikit-learn, SciPy and NumPy."""

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from nilearn.connectome import ConnectivityMeasure
from sklearn.covariance import EmpiricalCovariance, ledoit_wolf
from sklearn.neighbors import kneighbors_graph

from fmri_cli.core.errors import UserError
from fmri_cli.features import spd, tangent
from fmri_cli.features.connectivity import KINDS, fisher_z, pearson
from fmri_cli.features.graphs import Graph
from fmri_cli.features.inputs import matrices_of
from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.features.windows import Windows
from tests.helpers import ABIDE, cohort_of, features_of, options

REGIONS = 13


@pytest.fixture
def series():
    """Correlated regions of unequal scale, around a large mean."""
    random = np.random.default_rng(0)
    mixed = random.normal(size=(12, 60, REGIONS)) @ (
        np.eye(REGIONS) + random.normal(0, 0.3, (12, REGIONS, REGIONS))
    )
    return (mixed * random.uniform(1, 30, REGIONS) + 1000).astype(np.float32).astype(float)


def z_scores(series):
    return (series - series.mean(-2, keepdims=True)) / series.std(-2, keepdims=True)


def ours(kind, series, device="cpu", windows=None, train=slice(None)):
    features = features_of(connectivity=kind, windows=windows)
    scans = [torch.tensor(np.array([scan]), dtype=torch.float32, device=device) for scan in series]
    scans = [torch.cat(scans)] if isinstance(series, np.ndarray) else scans
    matrices = torch.cat([matrices_of(batch, ["connectivity"], features)["connectivity"] for batch in scans])
    if KINDS[kind].fitted:
        rows = torch.arange(len(matrices), device=device)[train]
        whitening = tangent.fit_whitening(TrainingScans(ScanInputs({"x": matrices}), rows, rows), "x")
        matrices = tangent.embed(matrices, whitening)
    return matrices.float().numpy(force=True)


def shrunk_correlation(window):
    covariance = ledoit_wolf(window)[0]
    return covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))


def nilearns(*estimator, kind):
    return lambda series: ConnectivityMeasure(*estimator, kind=kind).fit_transform(series)


ORACLES = {
    "pearson": nilearns(EmpiricalCovariance(), kind="correlation"),
    "ledoit_wolf": lambda series: np.array([shrunk_correlation(scan) for scan in series]),
    "covariance": nilearns(kind="covariance"),
    "partial": nilearns(kind="partial correlation"),
    "tangent": nilearns(kind="tangent"),
    "log": lambda series: np.array(
        [scipy.linalg.logm((np.corrcoef(s.T) + np.eye(s.shape[1])) / 2) for s in series]
    ),
}


def test_every_kind_has_a_config_and_an_oracle():
    assert options("connectivity") == sorted(KINDS) == sorted(ORACLES)


@pytest.mark.parametrize("kind", KINDS)
def test_static_matches_the_oracle(kind, series, device):
    expected = ORACLES[kind](list(series if kind == "covariance" else z_scores(series)))
    np.testing.assert_allclose(ours(kind, series, device), expected, atol=1e-4 * np.abs(expected).max())


def test_ledoit_wolf_is_nilearns_correlation(series):
    expected = ConnectivityMeasure(kind="correlation").fit_transform(list(series))
    np.testing.assert_allclose(ours("ledoit_wolf", series), expected, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [10, 30])  # fewer and more frames than regions
def test_windows_match_the_oracle(kind, length, series, device):
    scaled = series if kind == "covariance" else z_scores(series)
    cuts = [scan[start : start + length] for scan in scaled for start in range(0, 61 - length, 15)]
    if (
        kind == "tangent"
    ):  # ours starts from correlations; series with just that covariance give nilearn the same
        cuts = [np.linalg.cholesky(shrunk_correlation(cut)).T * REGIONS**0.5 for cut in cuts]
        expected = ConnectivityMeasure(
            EmpiricalCovariance(assume_centered=True), kind="tangent"
        ).fit_transform(cuts)
    else:
        expected = ORACLES[kind](cuts)
    found = ours(kind, series, device, Windows(length=length, step=15))
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-3 * np.abs(expected).max())


def test_tangent_embeds_new_scans_as_nilearn_does(series, device):
    scaled = list(z_scores(series))
    expected = ConnectivityMeasure(kind="tangent").fit(scaled[:8]).transform(scaled[8:])
    np.testing.assert_allclose(ours("tangent", series, device, train=slice(8))[8:], expected, atol=2e-4)


@pytest.mark.real_data
@pytest.mark.parametrize("kind", KINDS)
def test_real_scans_match_the_oracle(kind, real_data, device):
    cohort = cohort_of(*ABIDE, f"data.root={real_data}", "data.max_motion=0.03", "data.max_dead=0")
    series = [scan.astype(float) for scan in cohort.series["aal"]]
    expected = ORACLES[kind](series if kind == "covariance" else [z_scores(scan) for scan in series])
    assert len({len(scan) for scan in series}) > 1
    np.testing.assert_allclose(ours(kind, series, device), expected, atol=5e-4 * np.abs(expected).max())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("windows", [None, Windows(length=20, count=3)])
def test_dead_regions_have_zero_connectivity(kind, windows, series, device):
    series[0, :, 2], series[0, :, 5] = 0, 1234.567
    series[1, :, 3] = series[1, :, 4]
    found = ours(kind, series, device, windows)
    assert np.isfinite(found).all()
    off_diagonal = found[0] * (1 - np.eye(REGIONS))
    assert not off_diagonal[..., [2, 5], :].any()
    assert not off_diagonal[..., [2, 5]].any()
    assert off_diagonal[..., 0, 1].all()


@pytest.mark.parametrize("kind", ["pearson", "ledoit_wolf", "partial", "log"])
@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_the_unit_of_the_signal_does_not_matter(kind, scale, series):
    centred = series - 1000
    np.testing.assert_allclose(ours(kind, centred * scale), ours(kind, centred), atol=1e-4)


def test_fisher_z_is_finite_on_the_diagonal_and_for_identical_regions(series):
    series[0, :, 1], series[0, :, 2] = series[0, :, 0], -series[0, :, 0]
    z = fisher_z(pearson(torch.tensor(series[0]).float())).numpy()
    assert np.isfinite(z).all()
    assert not np.diag(z).any()
    assert z[0, 1] == -z[0, 2] > 4
    assert z[3, 4] == pytest.approx(np.arctanh(np.corrcoef(series[0].T)[3, 4]), abs=1e-5)


@pytest.mark.parametrize("condition", [1, 1e2, 1e4])
def test_logarithm_by_products_matches_scipy(condition):
    vectors = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 50)))[0]
    matrix = (vectors * np.geomspace(30 / condition, 30, 50)) @ vectors.T
    found = spd.logarithm_by_products(torch.tensor(matrix).float())
    np.testing.assert_allclose(found, scipy.linalg.logm(matrix), atol=3e-4)


@given(st.integers(3, 60), st.integers(1, 20), st.integers(0, 2000))
def test_counted_windows_use_every_frame(length, count, extra):
    frames = length + extra
    starts, size = Windows(length=length, count=count).place(frames)
    assert len(starts) == count
    assert size >= length
    assert {frame for start in starts for frame in range(start, start + size)} == set(range(frames))


def test_stepped_windows_are_the_papers():
    assert Windows(length=40, step=10).place(176) == (list(range(0, 131, 10)), 40)


def test_windows_that_do_not_fit_name_the_cause():
    with pytest.raises(UserError, match=r"b \(39\)"):
        Windows(length=40, count=14).check({"a": 100, "b": 39})
    with pytest.raises(UserError, match="7 to 14 windows"):
        Windows(length=40, step=10).check({"a": 100, "b": 176})


def test_top_graph_keeps_the_strongest_share(series, device):
    matrices = pearson(torch.tensor(series, device=device))
    for graph, matrix in zip(
        Graph(rule="top", share=0.25, k=1).build(matrices).cpu(), matrices.cpu(), strict=True
    ):
        edges = np.abs(matrix.numpy()[np.triu_indices(REGIONS, 1)])
        expected = np.where(edges >= np.sort(edges)[-20], edges, 0)
        np.testing.assert_allclose(graph.numpy()[np.triu_indices(REGIONS, 1)], expected)
        assert torch.equal(graph, graph.T)
        assert not graph.diagonal().any()


def test_knn_graph_matches_scikit_learn(series, device):
    matrix = pearson(torch.tensor(series[0], device=device))
    strength = matrix.abs().numpy(force=True)
    links = kneighbors_graph(1 - strength, 3, metric="precomputed").toarray()
    graph = Graph(rule="knn", share=1, k=3).build(matrix)
    np.testing.assert_allclose(graph.cpu(), np.maximum(links, links.T) * strength)
