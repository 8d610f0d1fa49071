"""Factorizations of tall matrices, and triangular solves, for NumPy and SciPy."""
