# @package _global_
# docs/models/multiview.md explains every key.
model:
  name: multiview
  _target_: fmri_cli.models.multiview.MultiView
  strength_prior: 1.0
  asymmetry: [0, 0.3]
  age_sex: 0.06
  penalties: [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000]

features:
  views:
    smoothing: 2
    shrinkage: 2.0
    age_and_sex: false
