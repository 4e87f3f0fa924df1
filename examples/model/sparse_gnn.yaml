# @package _global_
# fmri-run -cd examples model=sparse_gnn
model:
  name: sparse_gnn
  _target_: sparse_gnn.SparseGnn
  hidden: 32  # in_channels and num_classes come from the cohort

features:
  standardise: true
  graph:
    rule: knn
    k: 5

train:
  lr: 3e-3
