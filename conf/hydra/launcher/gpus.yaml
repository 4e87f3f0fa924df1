# One job per GPU of this machine, through joblib. The jobs share the cores evenly.
defaults:
  - joblib

n_jobs: ${gpus:}
batch_size: "1"  # a worker takes its next job only when it is free
pre_dispatch: n_jobs
