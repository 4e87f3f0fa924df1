model:
  hidden: 64
  layers: 3
  heads: 8
  dropout: 0.5
  readout: mean
