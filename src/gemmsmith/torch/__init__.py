"""Differentiable products for PyTorch, and linear layers that run on gemmsmith's kernels."""

from ._conversion import convert
from ._functions import einsum, linear, matmul

__all__ = ["convert", "einsum", "linear", "matmul"]
