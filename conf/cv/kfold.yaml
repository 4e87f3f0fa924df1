name: kfold
_target_: fmri_cli.evaluation.splits.KFold
folds: 10
