# @package _global_
# Which edges and regions a finished run relies on, in held-out people. docs/explain.md explains every key.
action: explain
run: ???             # the run's folder
top: 30              # edges that are drawn, and whose stability is counted
steps: 8             # points on the path of integrated gradients
people: null         # at most this many held-out people of each fold
accept_edits: false  # true uses the fits even if changed code gives other answers
