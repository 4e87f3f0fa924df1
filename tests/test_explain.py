"""`action=explain`, and the analyses behind the papers' figures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from fmri_cli.actions import analyses
from fmri_cli.core.errors import UserError
from fmri_cli.data.scan_images import ScanImages
from fmri_cli.evaluation import groups
from fmri_cli.evaluation.importance import activation_patterns, path_gradients
from fmri_cli.evaluation.stability import across_folds
from fmri_cli.reporting import region_plots
from tests.applying import explain, notes, simulated, write
from tests.helpers import QUICK, read, run
from tests.test_contract import small

pytestmark = pytest.mark.usefixtures("no_figures")
TINY = ["data.size=24", "data.regions=8", "data.length=50"]
PLANTED = ["data.size=150", "data.effect=0.8", "cv.folds=3", "baselines=[]"]


@pytest.fixture
def titles(monkeypatch):
    """Figures are made but not rendered. Collects their titles by file name."""
    found = {}
    for module in ("explanation_figures", "group_figures"):
        monkeypatch.setattr(
            f"fmri_cli.reporting.{module}.save_figure", lambda _, title, __, name: found.update({name: title})
        )
    return found


@pytest.fixture
def tables_only(monkeypatch):
    monkeypatch.setattr("fmri_cli.reporting.explanation_figures.write_figures", lambda *_: None)


def networks(edges):
    """Of the 16 simulated regions. In the patients of class c, network 0 drives network c."""
    return list(zip((edges["id_a"] - 1) // 4, (edges["id_b"] - 1) // 4, strict=True))


@pytest.mark.parametrize("model", ["linear", "gnn_lstm"])
def test_recovers_the_planted_edges(model, tables_only):
    out = explain(run(*small(model), *PLANTED, "train.epochs=6", "train.lr=0.01"), "top=16", "steps=4")
    edges, regions = read(out, "edges.csv"), read(out, "regions.csv")
    assert networks(edges[:16]).count((0, 1)) >= 15
    planted = edges[[pair == (0, 1) for pair in networks(edges)]]
    assert (planted["importance"] > 0).all() and planted["in_top"].mean() > 0.6
    assert set(regions["id"][:8]) == set(range(1, 9))
    assert ("pool_score" in regions) == (model == "gnn_lstm")
    assert read(out, "stability.csv")["correlation"][0] > 0.5


def test_each_class_has_its_own_map(tables_only):
    edges = read(explain(run("model=linear", *PLANTED, "data.classes=3")), "edges.csv")
    for network, (_, own) in enumerate(edges.groupby("class"), 1):
        assert networks(own[:16]).count((0, network)) >= 14


def test_integrated_gradients_add_up_to_the_change_in_output():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 2))
    rows, baseline = torch.randn(4, 5), torch.randn(5)
    gradients = path_gradients(lambda batch: network(batch["x"]), {"x": rows}, {"x": baseline}, 8)["x"]
    torch.testing.assert_close((gradients * (rows - baseline)).sum(-1).T, network(rows) - network(baseline))


def test_a_pattern_ignores_what_the_weights_only_cancel():
    signal, noise = torch.randn(2, 4000, generator=torch.Generator().manual_seed(0))
    rows = torch.stack([signal + noise, noise], dim=1) + 3
    pieces = [({"x": part}, torch.full((len(part),), 1 / 4000).double()) for part in rows.split(1500)]
    pattern = activation_patterns(lambda batch: batch["x"] @ torch.tensor([[5.0], [-5.0]]), pieces, ["x"])
    np.testing.assert_allclose(pattern["x"], [[1, 0]], atol=0.05)


def test_stability():
    table, whole = across_folds(np.array([[4.0, -1, 0], [1, 2, 0]]), np.array([3, 1]), 1)
    assert table[["importance", "same_sign", "in_top"]][:2].to_numpy().tolist() == [
        [3.25, 1, 0.5],
        [-0.25, 0.5, 0.5],
    ]
    assert (whole["top_shared"], whole["correlation"]) == (
        0,
        pytest.approx(np.corrcoef([4, -1, 0], [1, 2, 0])[0, 1]),
    )


def test_figures_with_names_and_places_after_the_data_moved():
    sheet, series = simulated("data.size=24", "data.regions=160", "data.length=30", "data.effect=0")
    write(sheet, series, "old")
    keys = ["data=table", "data.path=old/sheet.csv", "data.atlas=dosenbach160", "connectivity=pearson"]
    folder = run("model=linear", *QUICK, *keys)
    Path("old").rename("moved")
    with pytest.raises(UserError, match="If its data have moved"):
        explain(folder)
    out = explain(folder, "data=table", "data.path=moved/sheet.csv")
    assert {path.stem for path in out.glob("*.png")} == {"matrix", "chords", "brain", "regions"}
    assert "vmPFC" in set(read(out, "edges.csv")["name_a"]) and "may show only noise" in notes(out)
    write(sheet[1:], series[1:], "moved")
    with pytest.raises(UserError, match="not those that"):
        explain(folder, "data=table", "data.path=moved/sheet.csv")


def test_published_runs_are_marked_or_refused(titles):
    keys = ["model=linear", *TINY, *QUICK, "protocol=published", "features.segments.count=7"]
    out = explain(run(*keys, "protocol.split=person"))
    assert "protocol" in read(out, "edges.csv") and set(titles) == {"matrix", "chords", "regions"}
    assert all("Published protocol" in title and "simulated" in title for title in titles.values())
    with pytest.raises(UserError, match="whom it never saw"):
        explain(run(*keys, "protocol.split=segment"))


def test_the_permutation_test_finds_an_effect_but_not_a_site():
    random = np.random.default_rng(0)
    sites = np.arange(200) % 2
    labels = (random.random(200) < 0.15 + 0.7 * sites).astype(int)
    values = random.normal(size=(200, 20))
    values[:, 0] += 3 * labels
    values[:, 1] += 3 * sites
    found = groups.compare_groups(values, labels, sites)
    assert found.p_values[0, 0] == pytest.approx(0.001) and found.p_values[0, 1:].min() > 0.05
    np.testing.assert_allclose(found.values[1], values[labels == 1].mean(axis=0), atol=1e-5)
    nulls = [
        groups.compare_groups(random.normal(size=(30, 9)), np.arange(30) % 2, np.zeros(30))
        for _ in range(200)
    ]
    assert 0.02 <= np.mean([null.p_values.min() < 0.05 for null in nulls]) <= 0.09


def test_states_and_transitions():
    random = np.random.default_rng(0)
    paths = np.tile([0, 0, 0, 1, 1, 2], (10, 1))
    windows = random.normal(size=(3, 70))[paths] + random.normal(0, 0.1, (10, 6, 70))
    assert (groups.cluster_states(windows, 3) == paths).all()
    probabilities = groups.transition_probabilities(groups.transition_counts(paths, 3).sum(axis=0))
    np.testing.assert_allclose(probabilities, [2 / 3, 1 / 3, 0, 0, 0.5, 0.5, np.nan, np.nan, np.nan])
    turned = 3 * windows @ np.linalg.qr(random.normal(size=(70, 70)))[0]
    np.testing.assert_allclose(turned @ groups.alignment(turned, windows), windows, atol=1e-6)


def test_the_recurrent_papers_analyses(titles):
    folder = run(*small("gnn_lstm"), *PLANTED, "data.size=90", "data.effect=1.5", "train.epochs=3")
    for analysis in (analyses.group_chords, analyses.recurrent_states, analyses.window_states):
        (table,) = (path for path in analysis(folder, Path("figures"), "QUICK") if path.suffix == ".csv")
        assert pd.read_csv(table)["p_corrected_patient"].between(0.0009, 1).all()
    edges = read("figures", "group_chords.csv").rename(columns={"region_a": "id_a", "region_b": "id_b"})
    assert networks(edges[edges["p_corrected_patient"] < 0.05]).count((0, 1)) == 16
    steps = read("figures", "recurrent_states_transitions.csv")
    assert set(steps.groupby("from")["mean_control"].sum().round(5)) <= {0, 1}
    assert len(titles) == 10 and all("QUICK" in title for title in titles.values())
    with pytest.raises(UserError, match="gnn_lstm has no learned connectivity"):
        analyses.connectomes(folder, Path("figures"), "")


def test_only_an_atlas_is_drawn_on_a_brain(titles, monkeypatch):
    keys = [*small("volume_ecc"), *TINY, "cv=holdout", "cv.test=0.3", "train.epochs=1", "baselines=[]"]
    keys += ["features.segments.length=10", "data.length=20"]
    latent, out = run(*keys), Path("figures")
    analyses.learned_connectivity(latent, out, "")
    assert "latent channels of one fit" in titles["learned_connectivity"]
    assert len(read(out, "learned_connectivity.csv")) == 12 * 11 / 2
    for analysis in (analyses.attention_maps, analyses.connectomes):
        with pytest.raises(UserError, match="no place on a brain"):
            analysis(latent, out, "")

    atlas = run(*keys, "model.mode=atlas")
    with pytest.raises(UserError, match="No coordinates"):
        analyses.connectomes(atlas, out, "")
    places = pd.DataFrame(np.random.default_rng(0).normal(0, 25, (8, 3)), columns=list("xyz"))
    monkeypatch.setattr(ScanImages, "regions", places.assign(id=list("abcdefgh")))
    brains = []
    for name in ("draw_brain_regions", "draw_brain_edges"):
        monkeypatch.setattr(region_plots, name, lambda _, values, *rest, views: brains.append(values))
    analyses.connectomes(atlas, out, "", edges=5)
    assert [np.count_nonzero(values) for values in brains] == [5] * 8
    analyses.attention_maps(atlas, out, "")
    assert read(out, "attention_maps.csv")["mean_patient"].between(0, 1).sum() == 8
