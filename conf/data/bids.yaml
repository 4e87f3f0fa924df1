# A pipeline's derivatives folder and a participants sheet. docs/bids.md explains every key.
name: bids
_target_: fmri_cli.data.bids.Bids
path: null          # the derivatives folder
participants: null  # null looks for participants.tsv there, and in the dataset that it is derived from
worksheet: null
columns:            # the sheet's heading for each; null finds the usual ones
  person: null
  label: null
  site: null
  age: null
  sex: null
  motion: null
  tr: null
classes: null       # the labels to keep; null keeps all
positive: null      # the patients' label; null if the other one is a usual word for controls
missing: [-999, -9999]
female: null        # the sheet's codes for sex, if they are not words
male: null
tr: null            # seconds, for scans whose sidecars state none

# Which files. Where the folder holds several of a kind, null lists them and asks.
task: null
session: null       # null takes all
space: null
atlas: null
strategy: null
match: []           # other entities, such as res-2
atlas_names: null
atlas_url: null

# For fMRIPrep's images only.
default_atlas: schaefer200
default_strategy: simple
radius: 5           # of spheres, in mm
global_signal: false
components: 5       # of strategy=compcor
high_pass: 0.01     # Hz
low_pass: 0.1
censor: 0.5         # frames displaced by more mm than this are dropped
min_minutes: 4      # after censoring
