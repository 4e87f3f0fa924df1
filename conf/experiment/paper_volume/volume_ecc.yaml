model:
  mode: latent
  regions: 39
  clip: 10
  channels: [16, 32, 64, 128]
  width: 256
  hidden: 128
  heads: 4
  shortcut: false
  measure: correlation
  nodes: signals
  graph: ecc
  graph_widths: [32, 32]
  dense: 128
  dropout: 0.3
  pretrain_epochs: null
  fine_tune: false
  augment:
    noise: 0.1
    degrees: 5
    scale: 0.05
    shift: 1

features:
  segments:
    length: 10
    vote: mean
  volumes:
    size: 24

train:
  draws: 8
