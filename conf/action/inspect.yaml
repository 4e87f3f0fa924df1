# @package _global_
# Describe the cohort, and how well site and motion alone predict the label. Trains no model.
action: inspect
