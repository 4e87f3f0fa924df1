"""Every test runs offline, in an empty folder, and away from the user's data and cache."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from threadpoolctl import ThreadpoolController

from fmri_cli.core.parallel import cores
from fmri_cli.features.batching import torch_threads
from fmri_cli.own_folders import searching
from fmri_cli.training import identity
from tests.helpers import ROOT, Mirror
from tests.offline import sitecustomize

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
_POOLS = ThreadpoolController()
REAL_DATA = os.environ.get("FMRI_TEST_DATA")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FMRI_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.setenv("no_proxy", "*")
    paths = [Path(sitecustomize.__file__).parent, ROOT, os.environ.get("PYTHONPATH", "")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, map(str, paths))))


@pytest.fixture(autouse=True)
def _one_core(request, monkeypatch):
    """The tests already share the cores, so only those marked `all_cores` spread their fits."""
    one = not request.node.get_closest_marker("all_cores")
    for name in ("LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS") if one else ():
        monkeypatch.setenv(name, "1")
    cores.cache_clear()
    with _POOLS.limit(limits=1), torch_threads(1):
        yield
    cores.cache_clear()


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


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A copy of the examples as the folder of `-cd`. What is imported from it is forgotten afterwards."""
    folder = tmp_path / "my conf (é)"
    shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(identity, "_imported", {})
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with searching(folder):
        yield folder
    for name in (path.stem for path in folder.rglob("*.py")):
        if str(folder) in str(getattr(sys.modules.get(name), "__file__", "")):
            del sys.modules[name]
