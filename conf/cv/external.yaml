# Train on `data`, test on another cohort: cv.test_data=<source> cv.test_data.<key>=<value>
defaults:
  - _self_
  - /cv.test_data@test_data: same

name: external
_target_: fmri_cli.evaluation.splits.External
shared_ids: auto  # whether an id that both cohorts use means one person: auto, true or false
