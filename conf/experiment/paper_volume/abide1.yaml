pipeline: cpac
strategy: filt_noglobal
max_motion: null
image_atlas: msdl  # 39 maps; fetched only for model.mode=atlas
