"""The engine, its jobs, its stores and its HTTP interface."""
