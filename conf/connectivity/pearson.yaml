# @package _global_
# Pearson correlation.
connectivity: pearson
