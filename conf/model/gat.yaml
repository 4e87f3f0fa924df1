# @package _global_
# docs/models/gnn_ensemble.md says how these differ from the paper's settings, and how they were chosen.
defaults:
  - override /connectivity: log

model:
  name: gat
  _target_: fmri_cli.models.gnn.Gat
  hidden: 32
  layers: 1
  heads: 4
  dropout: 0.5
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
