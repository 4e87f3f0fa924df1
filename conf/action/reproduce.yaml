# @package _global_
# Make the tables and figures of the paper that `experiment` names. docs/papers.md explains the keys.
defaults:
  - optional /paper@paper: ${experiment}.yaml  # as text, for Hydra cannot look up a null
  - _self_

action: reproduce
tables: []      # names of tables or of datasets; empty for all
extra: []       # models to add on the same folds
quick: false    # a cut-down version
dry_run: false  # only check the settings against the data, and count the fits
