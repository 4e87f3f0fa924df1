model:
  hidden: 64
  skip: 2
  pool: dg
  keep: 0.5
  region_prior: 0
  dropout: 0.5
  self_term: false
  forget_bias: 0
  readout: region

features:
  windows:
    length: 40
    count: 14
    step: null
