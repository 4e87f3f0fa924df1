"""The views and the multiview model, against independent implementations and on awkward cohorts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import linalg, stats
from sklearn.linear_model import Ridge

from benchmarks.multiview import calibration_error
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.features.views import Views, edge_slices
from fmri_cli.models.base import Shapes
from fmri_cli.models.multiview import MultiView
from fmri_cli.training import cpu
from fmri_cli.training.backend import Backend
from fmri_cli.training.job import Job
from tests.helpers import SMALL, cohort_of, no_cache, prepare, read, run, score

pytestmark = pytest.mark.usefixtures("no_figures")
CPU = torch.device("cpu")
VIEWS = Views(smoothing=2, shrinkage=2, age_and_sex=False)
ONE_FOLD = ["model=multiview", "cv=holdout", "cv.test=0.3", "baselines=[]"]


def series(frames, regions, seed=0):
    random = np.random.default_rng(seed)
    mixed = random.exponential(size=(frames, regions)) @ random.normal(0.3, 1, (regions, regions))
    return (1000 + 20 * mixed).astype(np.float32)


def compute(cohort, views=VIEWS, cache=None):
    return views.compute(cohort, CPU, cache or no_cache(), Progress())


def random_inputs(scans, edges=30, seed=0):
    generator = torch.Generator().manual_seed(seed)
    spread, centre = torch.rand(2, edges, generator=generator)
    slow, asymmetry = torch.randn(2, scans, edges, generator=generator) * (spread + 0.1) + centre
    live, age_sex = torch.ones(scans, edges, dtype=torch.bool), torch.full((scans, 2), torch.nan)
    return {"slow": slow, "asymmetry": asymmetry, "live": live, "age_sex": age_sex}


def fitted(inputs, labels, people=None, asymmetry=(0, 0.3), penalties=(0.1, 1, 10)):
    rows = torch.arange(len(labels))
    model = MultiView(Shapes.of(int(labels.max()) + 1, inputs), 1, asymmetry, 0.06, penalties)
    model.fit(TrainingScans(ScanInputs(inputs), rows, rows if people is None else people), labels)
    return model


def fit_of(recipe, cohort, split, engine):
    return cpu.complete(Job.of(recipe, cohort, split), engine.inputs(recipe, cohort), Backend(CPU), id)


@pytest.mark.parametrize(("frames", "regions", "smoothing"), [(80, 9, 2), (6, 15, 2), (40, 5, 1), (40, 5, 4)])
def test_the_views_match_scipy(frames, regions, smoothing):
    scan = series(frames, regions)
    scored = stats.zscore(scan.astype(float))
    smoothed = pd.DataFrame(scored).rolling(smoothing).mean().dropna()
    shrunk = smoothed.corr().to_numpy() + 2 * np.eye(regions)
    whitened = scored @ linalg.inv(linalg.sqrtm(shrunk))
    level = np.tanh(stats.zscore(scored.mean(1)))
    asymmetry = np.einsum("t,ti,tj->ij", level - level.mean(), whitened, whitened) / frames
    found = VIEWS.model_copy(update={"smoothing": smoothing}).of(torch.tensor(scan))
    upper = np.triu_indices(regions, 1)
    np.testing.assert_allclose(found["slow"], linalg.logm(shrunk)[upper], rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(found["asymmetry"], asymmetry[upper], rtol=1e-3, atol=1e-5)


def test_a_dead_region_is_marked_and_changes_no_other_edge():
    scan = series(50, 6)
    found = VIEWS.of(torch.tensor(np.insert(scan, 2, 7.5, axis=1)))
    live = torch.tensor([2 not in pair for pair in zip(*np.triu_indices(7, 1), strict=True)])
    assert torch.equal(found["live"], live)
    for name in ("slow", "asymmetry"):
        assert not found[name][~live].any()
        torch.testing.assert_close(found[name][live], VIEWS.of(torch.tensor(scan))[name])


def test_every_atlas_has_its_slice_whatever_is_cached(tmp_path):
    cohort = cohort_of(*SMALL)
    other = [series(len(scan), 5, seed) for seed, scan in enumerate(cohort.series["simulated"])]
    both = replace(cohort, series={**cohort.series, "other": other})
    cache = Cache(tmp_path, 1e9, Progress())
    compute(both, VIEWS.model_copy(update={"shrinkage": 1}), cache)
    compute(cohort, cache=cache)
    found = compute(both, cache=cache)
    assert edge_slices(both) == {"simulated": slice(0, 21), "other": slice(21, 31)}
    for atlas, edges in edge_slices(both).items():
        alone = compute(replace(both, series={atlas: both.series[atlas]}))
        for name in ("slow", "asymmetry", "live"):
            assert torch.equal(found[name][:, edges], alone[name])


@pytest.mark.parametrize("edges", [5, 60])
def test_the_fit_is_a_ridge_on_the_scaled_views(edges):
    inputs, labels = random_inputs(50, edges), torch.arange(40) % 3
    inputs["slow"][:40, :3] += labels.unsqueeze(1)
    model = fitted(inputs, labels, asymmetry=[0.3], penalties=[0.5])
    columns = []
    for name, weight, prior in (("slow", 1, 1), ("asymmetry", 0.3, 0)):
        values = inputs[name].double().numpy()
        mean = values[:40].mean(0)
        scaled = (values - mean) / values[:40].std(0) * np.sqrt(1 + prior * abs(mean) / abs(mean).mean())
        columns.append(scaled * np.sqrt(weight / (scaled[:40] ** 2).sum(1).mean()))
    design = np.hstack(columns)
    ridge = Ridge(alpha=0.5 * 1.3).fit(design[:40], np.eye(3)[labels])
    expected, found = design[40:] @ ridge.coef_.T, (model(**inputs) - model.bias)[40:].numpy()
    np.testing.assert_allclose(found / found.std(), expected / expected.std(), atol=1e-3)


@pytest.mark.parametrize(("informative", "weight"), [("slow", 0), ("asymmetry", 0.3)])
def test_asymmetry_is_kept_only_where_it_helps(informative, weight):
    inputs, labels = random_inputs(80), torch.arange(80) % 2
    inputs[informative] += 0.3 * labels.unsqueeze(1)
    model = fitted(inputs, labels)
    assert model.asymmetry_weight.item() == pytest.approx(weight)
    assert model.asymmetry.weight.any() == bool(weight)


def test_a_person_weighs_the_same_with_any_number_of_scans():
    inputs, labels = random_inputs(30), torch.arange(30) % 2
    inputs["slow"] += 0.3 * labels.unsqueeze(1)
    people = torch.tensor([*range(30), 0, 0, 0, 7])
    repeated = fitted({name: values[people] for name, values in inputs.items()}, labels[people], people)
    torch.testing.assert_close(repeated(**inputs), fitted(inputs, labels)(**inputs), atol=1e-3, rtol=1e-3)


def test_dead_and_constant_edges_say_nothing():
    inputs, labels = random_inputs(50), torch.arange(40) % 2
    inputs["slow"][:40] += 0.3 * labels.unsqueeze(1)
    inputs["live"][:40, 0] = inputs["live"][1:40, 1] = inputs["live"][::2, 2] = inputs["live"][49] = False
    inputs["slow"][:40, 3] = inputs["asymmetry"][:40, 3] = 0.7
    model = fitted(inputs, labels)
    assert not model.slow.weight[:, [0, 1, 3]].any()
    torch.testing.assert_close(model(**inputs)[49], model.bias)
    changed = inputs | {name: inputs[name].where(inputs["live"], 99) for name in ("slow", "asymmetry")}
    assert torch.equal(fitted(changed, labels)(**changed), model(**inputs))


def test_identical_people_give_the_class_shares():
    inputs = {name: values[[0] * 20] for name, values in random_inputs(1).items()}
    probabilities = fitted(inputs, (torch.arange(20) < 5).long())(**inputs).softmax(-1)
    np.testing.assert_allclose(probabilities[:, 1], 0.25, atol=0.02)


def test_a_saved_fit_is_two_vectors_per_view_and_predicts_alone():
    recipe, cohort, (split,), engine = prepare(*ONE_FOLD, *SMALL)
    fit = fit_of(recipe, cohort, split, engine)
    assert max(values.size for values in fit.state.values()) == 2 * 21
    model = recipe.build(fit.shapes)
    model.load_state_dict({key.removeprefix("model."): torch.tensor(v) for key, v in fit.state.items()})
    batch = engine.inputs(recipe, cohort).batch(recipe.inputs, torch.tensor(cohort.rows(split.test)))
    np.testing.assert_allclose(model(**batch).softmax(-1), fit.probabilities, atol=1e-6)


def test_age_and_sex_are_read_only_when_asked_for():
    def probabilities(ages, *overrides):
        recipe, cohort, (split,), engine = prepare(*ONE_FOLD, "data.effect=0", "data.regions=7", *overrides)
        cohort = replace(cohort, scans=cohort.scans.assign(age=ages(cohort)))
        return fit_of(recipe, cohort, split, engine).probabilities, cohort.labels[cohort.rows(split.test)]

    def telling(cohort):
        return np.where(np.arange(len(cohort.labels)) % 9, 10.0 + 20 * cohort.labels, np.nan)

    np.testing.assert_array_equal(probabilities(telling)[0], probabilities(lambda _: np.nan)[0])
    found, labels = probabilities(telling, "features.views.age_and_sex=true")
    assert (found.argmax(1) == labels).mean() > 0.85


def test_settings_that_do_not_suit_the_cohort_are_refused():
    cohort = cohort_of(*SMALL)
    with pytest.raises(UserError, match="neither is known"):
        VIEWS.model_copy(update={"age_and_sex": True}).check(
            replace(cohort, scans=cohort.scans.assign(age=None, sex=None))
        )
    with pytest.raises(UserError, match="smoothing=55 needs 56 frames"):
        run(*ONE_FOLD, *SMALL, "features.views.smoothing=55")


def test_the_shortest_scans_and_a_single_weight():
    folder = run(*ONE_FOLD, "data.size=20", "data.length=3", "model.asymmetry=0.3")
    assert read(folder, "predictions.csv")["p_patient"].between(0, 1).all()


def test_corrections_reach_both_views():
    overrides = ["confounds=[age,motion]", "harmonize=combat", "connectivity=tangent"]
    recipe, cohort, (split,), engine = prepare(*ONE_FOLD, *SMALL, *overrides)
    learned = {tuple(key.split(".")[:2]) for key in fit_of(recipe, cohort, split, engine).state}
    expected = {(step, view) for step in ("combat", "confounds") for view in ("slow", "asymmetry")}
    assert {key for key in learned if key[0] != "model"} == expected


def test_shuffled_labels_score_chance():
    overrides = ["model=multiview", "data.size=200", "data.sites=1", "data.rescanned=1", "cv.folds=4"]
    assert 0.36 < score(run(*overrides, "baselines=[]", "data.shuffle_labels=true")) < 0.62


def test_calibration_error():
    table = pd.DataFrame({"p": [0.12, 0.18, 0.95, 1.0], "patient": [False, True, True, True]})
    assert calibration_error(table) == pytest.approx((0.7 + 0.05) / 4)
