"""Factorizations of stacks of small matrices, with one matrix in each vector lane."""
