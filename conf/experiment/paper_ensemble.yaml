# @package _global_
# Venkatapathy et al. (2023), literally. docs/models/gnn_ensemble.md says where the paper is silent.
# Keys that only one model or source has are in the folder of this name, so that either can be swapped.
defaults:
  - override /data: rest_mdd
  - override /connectivity: pearson
  - override /model: gnn_ensemble
  - override /cv: kfold

features:
  fisher_z: true
  standardise: false
  graph:
    rule: knn
    k: 10

cv:
  validation: 0.11  # held out only if train.monitor is set

train:
  epochs: 50
  patience: null
  monitor: null
  batch_size: 32
  optimizer: adam
  lr: 1e-2
  lr_factor: 1.0
  weight_decay: 5e-4
  balance: up

as_published:
  split: person
  balance_first: true
  stop_on_test: false
