atlas: aal
pipeline: cpac
strategy: filt_noglobal
frames: 176
