# @package _global_
# docs/models/gnn_ensemble.md says how these differ from the paper's settings, and how they were chosen.
defaults:
  - override /connectivity: log

model:
  name: sage
  _target_: fmri_cli.models.gnn.Sage
  hidden: 32
  layers: 1
  dropout: 0.3
  readout: region  # or mean, mean_max

features:
  fisher_z: true
  standardise: true
  graph:
    rule: knn

train:
  epochs: 50
  patience: 3
  lr: 5e-4
  weight_decay: 0.05
