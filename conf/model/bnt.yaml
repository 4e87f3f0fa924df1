# @package _global_
# docs/models/reference.md says how these differ from the published settings, and how they were chosen.
defaults:
  - override /connectivity: log

model:
  name: bnt
  _target_: fmri_cli.models.bnt.Bnt
  layers: 2
  heads: 4
  feed_forward: 128
  bottleneck: 32
  clusters: 100
  dropout: 0.1

features:
  standardise: true

train:
  epochs: 30
  patience: 3
  batch_size: 16
  lr: 1e-4
