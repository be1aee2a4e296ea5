"""Where feedback, logs and live changes are kept: SQLite in the data folder, or Redis."""
