"""Splits before the fits; predictions, metrics and intervals after them."""
