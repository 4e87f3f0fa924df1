# @package _global_
# Ledoit-Wolf shrunk covariance, on the series' own scale.
connectivity: covariance
