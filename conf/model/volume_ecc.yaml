# @package _global_
# docs/models/volume_ecc.md explains every key, and how these differ from the paper's settings.
model:
  name: volume_ecc
  _target_: fmri_cli.models.volume_ecc.VolumeEcc
  mode: latent  # or atlas
  regions: 39   # in latent mode
  clip: 10      # frames that the BiLSTM and the attention see at once
  channels: [8, 8, 16]  # of the stem, then of each residual block
  width: 32
  hidden: 8
  heads: 2      # 0 for no attention
  shortcut: true
  measure: correlation  # or partial, covariance
  nodes: connectivity   # or signals
  graph: ecc            # or gcn, none
  graph_widths: [32, 32]
  dense: 0
  dropout: 0.5
  pretrain_epochs: 2
  fine_tune: false
  augment:
    noise: 0.1
    degrees: 2
    scale: 0.02
    shift: 0.25  # voxels

features:
  segments:
    length: 40
  volumes:
    size: 16
    regions: ${model.mode}

train:
  epochs: 40
  patience: 8
  batch_size: 16
  draws: 1
  weight_decay: 0.05
