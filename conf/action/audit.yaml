# @package _global_
# Measure how much each shortcut of a published protocol adds, with real and with shuffled labels.
action: audit
metric: balanced_accuracy
segments: [3, 2]  # for a model that has none: the first of these counts that its scans allow
