# @package _global_
# docs/models/gnn_lstm.md says how these differ from the paper's settings, and how they were chosen.
defaults:
  - override /connectivity: log

model:
  name: gnn_lstm
  _target_: fmri_cli.models.gnn_lstm.GnnLstm
  hidden: 32
  skip: 2
  pool: dg  # or none, diff, sag, attention
  keep: 0.8
  region_prior: 1.0
  dropout: 0.5
  self_term: true
  forget_bias: 2.0
  readout: region

features:
  standardise: true
  windows:
    length: 40
    count: 14
    step: null

train:
  epochs: 30
  patience: 5
  batch_size: 16
  lr: 1e-3
  lr_factor: 0.4
  lr_every: 20
  weight_decay: 0.05
