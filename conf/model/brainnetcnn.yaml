# @package _global_
# docs/models/reference.md says how these differ from the published settings, and how they were chosen.
defaults:
  - override /connectivity: log

model:
  name: brainnetcnn
  _target_: fmri_cli.models.brainnetcnn.BrainNetCnn
  channels: [8, 16]
  hidden: 256
  dropout: 0.5

features:
  standardise: true

train:
  epochs: 50
  patience: 5
  batch_size: 16
  lr: 5e-4
