"""One file per model. `base` states what a model must provide."""
