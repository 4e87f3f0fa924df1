"""`action=fetch` leaves nothing for the run to download or parse."""

from pathlib import Path

import pytest

from fmri_cli.actions import fetch
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from tests.helpers import ABIDE, FakeAbide, read, run

LINEAR = ["model=linear", "baselines=[]", "cv.folds=3", "cache=cache"]


def test_a_fetched_run_needs_no_network(serve, no_figures, monkeypatch):
    release = FakeAbide("release")
    release.table.loc[release.ids[0], "func_mean_fd"] = 0.5
    release.save_table()
    mirror = serve("release")
    fetch.run(compose(["action=fetch", "data=abide1", f"data.url={mirror.url}", *LINEAR]))
    wanted = {release.path(person).name for person in release.ids[1:]}
    assert {name for name in mirror.requests if name.endswith(".1D")} == wanted
    assert any("aal" in name for name in set(mirror.requests) - wanted)  # the atlas, which this mirror lacks
    assert not Path("outputs").exists()

    monkeypatch.setattr("fmri_cli.data.series.parse_matrix", None)
    assert len(read(run(*ABIDE, *LINEAR), "predictions.csv")) == len(wanted)


def test_a_fetch_that_failed_carries_on(serve):
    release, mirror = FakeAbide("release"), serve("release")
    name = release.path(release.ids[3]).name
    mirror.faults[name] = [404]
    config = compose(["action=fetch", "data=abide1", f"data.url={mirror.url}", *LINEAR])
    with pytest.raises(UserError, match=name):
        fetch.run(config)
    mirror.requests.clear()
    fetch.run(config)
    assert [asked for asked in mirror.requests if asked.endswith(".1D")] == [name]
