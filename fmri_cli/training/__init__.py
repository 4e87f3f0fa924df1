"""One fit loop, and the CPU and CUDA ways to run many fits."""
