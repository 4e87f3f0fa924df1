# @package _global_
# Cross-validate a model beside the baselines.
action: evaluate
figures: true   # false leaves out the figures and report.html
dry_run: false  # only check the settings against the data, and count the fits
