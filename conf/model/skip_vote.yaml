# @package _global_
# docs/models/skip_vote.md says how these differ from the paper's settings.
model:
  name: skip_vote
  _target_: fmri_cli.models.skip_vote.SkipVote
  filters: 4  # in the first block; each further block doubles them
  detail: true
  skips: true
  dropout: 0.3

features:
  standardise: true
  segments:
    count: 7
    vote: two_round

train:
  epochs: 20
  patience: 3
  batch_size: 8
  lr: 1e-4
