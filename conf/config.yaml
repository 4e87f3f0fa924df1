# docs/configuration.md explains every key.
defaults:
  - open_tune
  - _self_
  - action: evaluate
  - data: synthetic
  - connectivity: pearson
  - harmonize: none
  - model: gnn_lstm
  - cv: kfold
  - protocol: strict
  - experiment: null
  - optional experiment@_global_: ${experiment}/${model}
  - optional experiment@data: ${experiment}/${data}
  - optional experiment@features: ${experiment}/${model}_${data}
  - optional experiment@cv: ${experiment}/${cv}
  - override hydra/help: fmri_run
  - override hydra/job_logging: none

confounds: []
baselines: [majority, demographics, linear]
seed: 0
device: auto
out: null
cache: null
cache_gb: 20
memory_gb: 4

# Add a list of values for any model, train, features or connectivity key: tune.train.lr=1e-3,3e-4
tune:
  metric: loss
  folds: 5

# What protocol=published does. Each experiment preset has its own paper's values.
as_published:
  split: scan
  balance_first: true
  stop_on_test: true

data:
  root: ${oc.env:FMRI_DATA,${oc.env:NILEARN_DATA,'~/nilearn_data'}}
  max_motion: null
  max_dead: 0.2
  people: null
  sample: null
  frames: null
  damaged: stop
  shuffle_labels: false
  shuffle_seed: 0

cv:
  repeats: 1
  seed: 0
  validation: 0.15
  group: null
  splits: null

# A model's own file overrides what its recipe needs of the next two sections.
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
  lr: 1e-3
  lr_factor: 1.0
  lr_every: 20
  weight_decay: 0.01
  precision: auto
  compile: auto

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ""
  callbacks:
    sweeping: {_target_: fmri_cli.cli.Sweeping}
  hydra_logging:  # Hydra's own lines, and none of the libraries' chatter
    root: {level: WARNING}
    loggers:
      hydra: {level: INFO}
      hydra_plugins: {level: INFO}
