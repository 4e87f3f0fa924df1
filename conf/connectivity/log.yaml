# @package _global_
# The matrix logarithm of (R + I) / 2, for the Pearson matrix R.
connectivity: log
