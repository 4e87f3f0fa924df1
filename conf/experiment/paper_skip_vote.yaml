# @package _global_
# Skip-Vote-Net (2024), literally. docs/models/skip_vote.md says where the paper is silent.
defaults:
  - override /data: adhd200_nyu
  - override /connectivity: pearson
  - override /model: skip_vote
  - override /cv: kfold

features:
  fisher_z: false
  standardise: false
  segments:
    count: 7
    length: null
    vote: two_round

train:
  epochs: 100
  patience: 10
  monitor: accuracy
  batch_size: 8
  optimizer: adam
  lr: 1e-5
  lr_factor: 1.0
  weight_decay: 2e-3  # the gradient of the paper's penalty, 1e-3 times the squared weights

as_published:
  split: scan
  balance_first: true
  stop_on_test: true
