model:
  hidden: 64
  layers: 3
  heads: 8
  gcn_dropout: 0.3
  gat_dropout: 0.5
  sage_dropout: 0.3
  readout: mean
  combine: embeddings
  head_hidden: 64
  training: staged
