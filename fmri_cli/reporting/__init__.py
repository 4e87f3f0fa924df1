"""The run folder, its figures, and the terminal."""
