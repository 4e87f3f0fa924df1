# @package _global_
# Tang et al. (2025), literally. docs/models/gnn_lstm.md says where the paper is silent.
# Keys that only one model or source has are in the folder of this name, so that either can be swapped.
defaults:
  - override /data: abide1
  - override /connectivity: ledoit_wolf
  - override /model: gnn_lstm
  - override /cv: holdout

features:
  fisher_z: false
  standardise: false
  graph:
    rule: top
    share: 0.1

cv:
  validation: 0.15

train:
  epochs: 60
  patience: 10
  monitor: accuracy
  batch_size: 16
  optimizer: adam
  lr: 1e-3
  lr_factor: 0.4
  lr_every: 20
  weight_decay: 0.05

as_published:
  split: person
  balance_first: false
  stop_on_test: true
