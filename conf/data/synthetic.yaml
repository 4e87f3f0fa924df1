# Simulated. Scores on it check the software, and say nothing about any disorder.
name: synthetic
_target_: fmri_cli.data.synthetic.Synthetic
size: 120        # people
regions: 16
sites: 3
classes: 2
length: 100      # frames at the first site; the others have up to half as many again
effect: 0.5      # how strongly the first network drives a second one in patients; 0 for no effect
rescanned: 0.15  # the share of people with a second scan
seed: 0
