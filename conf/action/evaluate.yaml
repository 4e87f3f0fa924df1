# @package _global_
# Cross-validate a model beside the baselines.
action: evaluate
dry_run: false  # only check the settings against the data, and count the fits
