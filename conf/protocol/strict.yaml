# @package _global_
# Split by person; everything that learns sees training people only.
protocol: strict
