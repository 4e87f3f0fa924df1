# @package _global_
# Rank the runs under a folder, and test their differences. docs/compare.md explains every key.
action: compare
runs: outputs     # a folder, another tool's predictions file, or a list of these
metric: auc
against: null     # the row that all others are tested against; null tests every pair
test: t           # or wilcoxon
correction: auto  # holm, fdr or none; auto is holm for t, and fdr for wilcoxon
permutations: 0   # such as 1000, to test every row against chance
