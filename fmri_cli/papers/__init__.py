"""A paper's tables and figures: their declaration, and making them from finished runs."""
