# @package _global_
# fmri-run -cd examples model=selected_edges
model:
  name: selected_edges
  _target_: selected_edges.pipeline
  percent: 20
  c: 0.01
