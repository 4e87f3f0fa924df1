tune:
  metric: loss
  folds: 5
confounds:
- age
baselines:
- majority
- demographics
seed: 0
device: cpu
out: format1
cache: cache
cache_gb: 20
memory_gb: 4
as_published:
  split: scan
  balance_first: true
  stop_on_test: true
data:
  root: data
  max_motion: null
  max_dead: 0.2
  people: null
  sample: null
  frames: null
  damaged: stop
  shuffle_labels: false
  shuffle_seed: 0
  name: synthetic
  _target_: fmri_cli.data.synthetic.Synthetic
  size: 16
  regions: 7
  sites: 2
  classes: 2
  length: 50
  effect: 1
  rescanned: 0.15
  seed: 0
cv:
  repeats: 1
  seed: 0
  validation: 0.15
  group: null
  splits: null
  name: kfold
  _target_: fmri_cli.evaluation.splits.KFold
  folds: 2
features:
  fisher_z: false
  standardise: false
  windows: null
  graph:
    rule: top
    share: 0.1
    k: 10
  segments:
    count: null
    length: null
    step: null
    vote: mean
  volumes: null
  views: null
train:
  epochs: 100
  patience: 10
  monitor: loss
  batch_size: 32
  draws: null
  balance: none
  optimizer: adamw
  lr: 0.001
  lr_factor: 1.0
  lr_every: 20
  weight_decay: 0.01
  precision: auto
  compile: auto
action: evaluate
connectivity: tangent
harmonize:
  method: combat
  preserve: []
model:
  name: linear
  _target_: fmri_cli.models.linear.Linear
  penalties:
  - 0.001
  - 0.002
  - 0.005
  - 0.01
  - 0.02
  - 0.05
  - 0.1
  - 0.2
  - 0.5
  - 1
  - 2
  - 5
  - 10
  - 20
  - 50
  - 100
  - 1000
protocol:
  name: strict
