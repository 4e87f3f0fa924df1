# @package _global_
# Describe the cohort, and how well site, sex, age and motion each predict the label. Trains no model.
action: inspect
