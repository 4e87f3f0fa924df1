# @package _global_
# Test a model against chance by refitting it on permuted labels. docs/compare.md explains it.
action: permute
permutations: 99
