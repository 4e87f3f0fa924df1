model:
  hidden: 64
  dropout: 0.5
  readout: last
