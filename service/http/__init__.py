"""The HTTP interface, and the worker process behind it."""
