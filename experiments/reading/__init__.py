"""Reading impression logs and users files."""
