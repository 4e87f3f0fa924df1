# @package _global_
# Correlation from the Ledoit-Wolf shrunk covariance.
connectivity: ledoit_wolf
