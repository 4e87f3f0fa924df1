"""Confound regression against scikit-learn, and ComBat against neuroCombat."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression

from fmri_cli.core.errors import UserError
from fmri_cli.features import covariates
from fmri_cli.features.correction import Correction
from fmri_cli.features.fitted import transforms_for
from fmri_cli.features.scans import ScanInputs, TrainingScans
from tests.helpers import ABIDE, QUICK, SMALL, FakeAbide, features_of, read, run, score

pytestmark = pytest.mark.usefixtures("no_figures")
SCANS, EDGES = 90, 40


@pytest.fixture
def study():
    random = np.random.default_rng(0)
    site, age, male = np.arange(SCANS) % 3, random.uniform(8, 40, SCANS), random.integers(2, size=SCANS)
    values = random.normal(size=(SCANS, EDGES)) * random.uniform(0.5, 2, (3, EDGES))[site]
    values += random.normal(size=(3, EDGES))[site] + np.c_[age / 10, male] @ random.normal(size=(2, EDGES))
    columns = {"site": site.astype(str), "age": age, "sex": np.array(["female", "male"])[male]}
    return pd.DataFrame(columns).assign(person=range(SCANS), label=random.integers(2, size=SCANS)), values


def corrected(scans, values, confounds=(), preserve=None, train=slice(None), people=None, device="cpu"):
    harmonize = {"method": "none"} if preserve is None else {"method": "combat", "preserve": preserve}
    correction = Correction(confounds=confounds, harmonize=harmonize)
    windows = {"length": 3, "count": 1} if values.ndim == 3 else None
    features = features_of(windows=windows)
    tensors = {"edges": torch.tensor(values).float()} | correction.per_scan(scans)
    inputs = ScanInputs({name: tensor.to(device) for name, tensor in tensors.items()})
    rows = torch.arange(len(scans), device=device)[train]
    people = torch.arange(len(rows), device=device) if people is None else torch.tensor(people)
    for transform in transforms_for(["edges"], features, correction):
        inputs = transform.applied(inputs, transform.fit(TrainingScans(inputs, rows, people)), now=True)
    return inputs.tensors["edges"].numpy(force=True)


def test_confounds_are_regressed_out_with_training_slopes(study, device):
    scans, values = study
    design = pd.get_dummies(scans[["age", "sex", "site"]], drop_first=True).to_numpy(float)
    expected = values - LinearRegression().fit(design[:60], values[:60]).predict(design) + values[:60].mean(0)
    found = corrected(scans, values, ["age", "sex", "site"], train=slice(60), device=device)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_missing_number_counts_as_the_training_mean(study):
    scans, values = study
    scans.loc[[0, 80], "age"] = np.nan
    found = corrected(scans, values, ["age"], train=slice(60))
    np.testing.assert_allclose(found[[0, 80]], values[[0, 80]], atol=1e-5)
    assert np.abs(found - values).max() > 1


@pytest.mark.parametrize("preserve", [[], ["age", "sex"]])
def test_combat_matches_neurocombat(study, preserve, device):
    scans, values = study
    reference = pytest.importorskip("neuroCombat").neuroCombat
    kinds = {"continuous_cols": preserve[:1], "categorical_cols": preserve[1:]}
    expected = reference(
        values.T, scans[["site", *preserve]].replace({"female": 0, "male": 1}).astype(float), "site", **kinds
    )
    np.testing.assert_allclose(
        corrected(scans, values, preserve=preserve, device=device), expected["data"].T, atol=1e-3
    )


def test_combat_survives_constant_edges_and_absent_unseen_or_tiny_sites(study):
    scans, values = study
    values[:, 0], values[:, 1] = 0, 0.3
    values[scans["site"] == "1", 2] = 0
    scans.loc[60:, "site"] = ["0"] * 25 + ["unseen"] * 5  # the test people lack sites 1 and 2
    scans.loc[0, "site"] = "alone"
    found = corrected(scans, values, preserve=["age"], train=slice(60))
    assert np.isfinite(found).all()
    untouched = values.astype(np.float32)
    np.testing.assert_array_equal(found[:, :2], untouched[:, :2])
    np.testing.assert_array_equal(found[[0, *range(85, 90)]], untouched[[0, *range(85, 90)]])
    assert (found[60:85, 2:] != untouched[60:85, 2:]).all()


def test_repeated_scans_and_identical_windows_change_nothing(study):
    scans, values = study
    settings = {"confounds": ["age"], "preserve": ["sex"]}
    expected, rows = corrected(scans, values, **settings), [*range(SCANS), 0, 0, 7]
    np.testing.assert_allclose(
        corrected(scans.iloc[rows], values[rows], people=rows, **settings), expected[rows], atol=1e-4
    )
    np.testing.assert_allclose(
        corrected(scans, np.stack([values] * 3, 1), **settings)[:, 2], expected, atol=1e-4
    )


def test_a_column_of_numbers_with_a_stray_word_is_refused():
    with pytest.raises(UserError, match="iq holds numbers, but also '>130'"):
        covariates.per_scan(pd.DataFrame({"iq": ["99", "101", ">130"]}), ["iq"])
    with pytest.raises(UserError, match="neither numbers nor a few categories"):
        covariates.per_scan(pd.DataFrame({"volume": [f"1,{400 + n}" for n in range(20)]}), ["volume"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["confounds=[label]"], "gives the diagnosis away"),
        (["confounds=[EYE_STATUS_AT_SCAN]"], "gives the diagnosis away"),
        (["harmonize=combat", "harmonize.preserve=[EYE_STATUS_AT_SCAN]"], "gives the diagnosis away"),
        (["harmonize=combat", "harmonize.preserve=[site]"], "cannot hold site"),
        (["confounds=[height]"], "height is not a column"),
    ],
)
def test_columns_that_cannot_be_used_are_refused(overrides, message):
    data = FakeAbide()
    data.table["EYE_STATUS_AT_SCAN"] = data.table["DX_GROUP"]
    data.save_table()
    with pytest.raises(UserError, match=message):
        run(*ABIDE, *QUICK, "model=linear", *overrides)


def test_a_changed_confound_is_a_new_run():
    data, overrides = FakeAbide(), [*ABIDE, *QUICK, "model=linear", "confounds=[FIQ]"]
    folders = set()
    for first in (90, 91):
        data.table["FIQ"] = [first, *range(100, 123)]
        data.save_table()
        folders.add(run(*overrides))
    assert len(folders) == 2


@pytest.mark.parametrize("correction", ["harmonize=combat", "confounds=[site]"])
def test_a_score_that_came_from_sites_alone_goes_away(correction):
    data = FakeAbide(people=150, regions=20)
    random = np.random.default_rng(0)
    patient = random.random(150) < np.where(data.table["SITE_ID"] == "site1", 0.9, 0.15)
    data.table["DX_GROUP"] = 2 - patient
    data.save_table()
    for person in data.table.index[data.table["SITE_ID"] == "site1"]:
        data.write(person, data.series(person) + random.normal(0, 2, (len(data.series(person)), 1)))
    overrides = [*ABIDE, "model=linear", "baselines=[]", "data.max_dead=1"]
    assert score(run(*overrides)) > 0.7
    assert score(run(*overrides, correction)) < 0.62


def test_a_network_and_its_linear_baseline_are_corrected_alike(device, capsys):
    overrides = [*SMALL, *QUICK, "harmonize=combat", "confounds=[age]", f"device={device}"]
    baseline = read(run(*overrides, "baselines=[linear]"), "baselines.csv").drop(columns="model")
    assert "but not its other inputs: gcn_graph, series" in capsys.readouterr().out
    pd.testing.assert_frame_equal(
        baseline, read(run(*overrides, "model=linear"), "predictions.csv"), atol=1e-4
    )
