# Shortcuts that let test people reach training. For reproducing and auditing, never for a result.
name: published
split: ${as_published.split}                  # person, scan or segment
balance_first: ${as_published.balance_first}  # apply train.balance to everybody, before the split
stop_on_test: ${as_published.stop_on_test}    # choose the epoch on the test fold
