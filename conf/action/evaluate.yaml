# @package _global_
# Cross-validate a model beside the baselines.
action: evaluate
