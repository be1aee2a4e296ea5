"""Catalog files, snapshots, indexes and filters."""
