"""Every test runs offline, in an empty folder, and away from the user's data and cache."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.helpers import ROOT, Mirror
from tests.offline import sitecustomize

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
REAL_DATA = os.environ.get("FMRI_TEST_DATA")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FMRI_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.setenv("no_proxy", "*")
    paths = [Path(sitecustomize.__file__).parent, ROOT, os.environ.get("PYTHONPATH", "")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, map(str, paths))))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("real_data") and not REAL_DATA:
        pytest.skip("needs $FMRI_TEST_DATA")


@pytest.fixture
def real_data():
    return Path(REAL_DATA)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def serve():
    """Starts a loopback mirror of an ABIDE I folder."""
    mirrors = []

    def start(root):
        mirrors.append(Mirror(root))
        return mirrors[-1]

    yield start
    for mirror in mirrors:
        mirror.close()


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than a small run."""
    monkeypatch.setattr("fmri_cli.reporting.figures.write_figures", lambda *_: None)
    monkeypatch.setattr("fmri_cli.reporting.report.write_report", lambda *_: None)
