"""`fmri-run -m`: check every job, run the unfinished ones through a launcher, and rank the results."""
