"""NumPy's own products and transposing sums, run on gemmsmith."""
