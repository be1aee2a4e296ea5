"""Statistics and reports for experiments, and two models of sales concentration."""
