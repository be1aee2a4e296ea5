"""Retrieval from vector sets in Redis, on one server or a cluster."""
