model:
  hidden: 64
  layers: 3
  dropout: 0.3
  readout: mean
