# @package _global_
# fmri-run -cd examples model=edge_mlp
defaults:
  - override /connectivity: log

model:
  name: edge_mlp
  _target_: edge_mlp.EdgeMlp
  hidden: 64
  dropout: 0.5

features:
  standardise: true

train:
  lr: 3e-4
