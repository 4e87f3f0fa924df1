# @package _global_
model:
  name: majority
  _target_: fmri_cli.models.majority.Majority
