# One Slurm array task per unfinished job, through submitit. docs/cluster.md explains the keys.
defaults:
  - submitit_slurm

name: fmri-run
partition: null
account: null
gpus_per_node: 1
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
array_parallelism: 16
max_num_timeout: 10  # a job that runs out of time is requeued, and carries on from its finished fits
stderr_to_stdout: true
