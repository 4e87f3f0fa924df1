# @package _global_
# ledoit_wolf in the tangent space at each fold's training mean.
connectivity: tangent
