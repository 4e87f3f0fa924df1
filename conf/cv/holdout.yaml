name: holdout
_target_: fmri_cli.evaluation.splits.Holdout
test: 0.2
