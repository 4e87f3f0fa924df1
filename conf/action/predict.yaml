# @package _global_
# Apply a finished run's fits to the scans of `data`, or to one file. docs/predict.md explains every key.
action: predict
run: ???             # the run's folder
scan: null           # one file of series, or one image, in place of a dataset
labels: null         # what the new labels mean, as in {ASD: autism, TD: control}
shared_ids: true     # false if an id that the run also has is somebody else
accept_edits: false  # true uses the fits even if changed code gives other answers
