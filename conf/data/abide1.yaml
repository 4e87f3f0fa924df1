name: abide1
_target_: fmri_cli.data.abide1.Abide1
atlas: aal
pipeline: cpac
strategy: filt_noglobal
max_motion: 0.2
url: https://s3.amazonaws.com/fcp-indi/data/Projects/ABIDE_Initiative
