# @package _global_
# Moon and Cho (2024), as we read it. The paper fixes the cube, the clips, the 39 regions and the quartiles;
# docs/models/volume_ecc.md says what is ours.
# Keys that only one model or source has are in the folder of this name, so that either can be swapped.
defaults:
  - override /data: abide1
  - override /model: volume_ecc
  - override /cv: kfold

cv:
  validation: 0.1

train:
  epochs: 50
  patience: 10
  monitor: loss
  batch_size: 16
  optimizer: adam
  lr: 1e-3
  lr_factor: 1.0
  weight_decay: 1e-4

as_published:
  split: person
  balance_first: false
  stop_on_test: true
