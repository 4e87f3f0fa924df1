# @package _global_
# GNN-LSTM's series branch on its own: see docs/models/gnn_lstm.md.
model:
  name: lstm
  _target_: fmri_cli.models.lstm.Lstm
  hidden: 32
  dropout: 0.5
  readout: mean  # or last

train:
  epochs: 30
  patience: 5
  lr: 3e-3
