"""Differentiable products for PyTorch, and linear layers that keep their weights packed."""

from ._conversion import convert
from ._functions import einsum, linear, matmul

__all__ = ["convert", "einsum", "linear", "matmul"]
