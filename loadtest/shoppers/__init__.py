"""Simulated shoppers, and the experiment that they are run through."""

DEFAULT_USERS, DEFAULT_DAYS = 30_000, 28
