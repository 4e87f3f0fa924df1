# Your own cohort: a sheet with one row per scan. docs/own-data.md explains every key.
name: table
_target_: fmri_cli.data.table.Table
path: null       # the CSV, TSV or Excel file
worksheet: null
columns:         # the sheet's heading for each; null finds the usual ones
  person: null
  label: null
  path: null
  scan: null
  site: null
  age: null
  sex: null
  motion: null
  tr: null
  mask: null
classes: null    # the labels to keep; null keeps all
positive: null   # the patients' label; null if the other one is a usual word for controls
missing: [-999, -9999]
female: null     # the sheet's codes for sex, if they are not words
male: null
tr: null         # seconds, for scans without one in the sheet or the file
rows: auto       # what the rows of a series file are: auto, frames or regions
variable: null   # of .mat files that hold several matrices
atlas: null      # what images are reduced with; for series, it names the regions
atlas_names: null
atlas_url: null
radius: 5        # of spheres, in mm
