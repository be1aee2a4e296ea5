"""Simulated shoppers, and the experiment that they are run through."""
