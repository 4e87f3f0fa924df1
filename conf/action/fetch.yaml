# @package _global_
# Download and read what the same overrides need, so that they then run without a network.
action: fetch
