# @package _global_
# Partial correlation, from the inverse of ledoit_wolf.
connectivity: partial
