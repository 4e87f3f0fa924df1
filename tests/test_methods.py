"""The methods paragraph says what was done."""

import fmri_cli
from fmri_cli.reporting.methods import Methods
from tests.helpers import ABIDE, QUICK, FakeAbide, run


def test_exclusions_preprocessing_and_a_network_without_validation(no_figures):
    fake = FakeAbide()
    fake.table["SITE_ID"] = "NYU"
    fake.table.loc[fake.ids[:3], "func_mean_fd"] = 0.9
    fake.write(fake.ids[6], fake.series(fake.ids[4]))
    fake.save_table()
    text = Methods.of(fmri_cli.load_run(run(*ABIDE, *QUICK, "model=gcn", "cv.validation=0"))).plain
    assert "with the C-PAC pipeline and band-pass filtering without global signal regression." in text
    assert "left out (motion of 0.2 mm or more: 3; same series as another scan: 1)." in text
    assert "(AdamW, learning rate" in text
    assert "keeping the epoch" not in text
    assert "stratified by diagnosis." in text
