"""Fleder and Hosanagar (2007): how recommenders concentrate sales."""
