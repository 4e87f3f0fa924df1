# @package _global_
# docs/models/gnn_ensemble.md says how these differ from the paper's settings, and how they were chosen.
defaults:
  - override /connectivity: log

model:
  name: gnn_ensemble
  _target_: fmri_cli.models.gnn_ensemble.GnnEnsemble
  hidden: 32
  layers: 1
  heads: 4
  gcn_dropout: 0.3
  gat_dropout: 0.5
  sage_dropout: 0.3
  readout: region   # or mean, mean_max
  combine: logits   # or embeddings, average
  head_hidden: 64
  training: staged  # or joint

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
