model:
  hidden: 64
  layers: 2
  dropout: 0.5
  readout: region
