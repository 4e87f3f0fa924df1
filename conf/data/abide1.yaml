name: abide1
_target_: fmri_cli.data.abide1.Abide1
atlas: aal
pipeline: cpac
strategy: filt_noglobal
max_motion: 0.2
url: https://s3.amazonaws.com/fcp-indi/data/Projects/ABIDE_Initiative

# For models that read the images.
image_atlas: null  # the atlas laid over them: a standard one, such as msdl, or a file; null is data.atlas
atlas_url: null    # a mirror of that atlas's files
