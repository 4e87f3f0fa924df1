# @package _global_
# docs/models/reference.md says how these differ from the published settings, and how they were chosen.
model:
  name: mean_mlp
  _target_: fmri_cli.models.mean_mlp.MeanMlp
  hidden: 160
  dropout: 0.49

train:
  epochs: 200
  patience: 10
  batch_size: 64
  optimizer: adam
  lr: 5e-3
  weight_decay: 0
