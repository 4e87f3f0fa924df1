# @package _global_
model:
  name: svm
  _target_: fmri_cli.models.svm.Svm
  C: 1.0
  gamma: scale
