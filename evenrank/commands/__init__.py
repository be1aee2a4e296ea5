"""One module for each family of commands. Their heavy imports are lazy, which keeps `--help` quick."""
