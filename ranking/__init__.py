"""Utility, diversification and metrics: arrays in, positions out, no I/O."""
