"""Fast, leak-free classification experiments on resting-state fMRI."""

__version__ = "0.1.0"
