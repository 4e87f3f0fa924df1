# @package _global_
defaults:
  - override /connectivity: log

model:
  name: linear
  _target_: fmri_cli.models.linear.Linear
  penalties: [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000]
