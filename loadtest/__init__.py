"""The synthetic catalog, simulated shoppers and benchmarks."""
