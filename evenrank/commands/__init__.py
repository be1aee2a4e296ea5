"""One module for each family of commands. They import heavy libraries only when they run."""
