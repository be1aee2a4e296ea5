"""The analyses of an experiment. Each takes a `Study` and returns plain data for the report."""
