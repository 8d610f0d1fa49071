"""One module for each way to compute: whether it applies, its cost, its program, its story."""
