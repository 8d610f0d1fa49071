"""One product of each kind that the planner treats in its own way, at awkward sizes."""

import numpy as np

import gemmsmith as gs

from .operands import laid_out, whole

# The shapes of a and b, then their layouts.
PRODUCTS = {
    "tiny": ((3, 4), (4, 5), "rows", "rows"),
    "small": ((23, 37), (37, 41), "rows", "columns"),
    "large": ((203, 611), (611, 157), "rows", "rows"),
    "long_sum": ((5, 40_003), (40_003, 3), "columns", "rows"),
    "long_dots": ((3, 40_003), (40_003, 5), "rows", "columns"),
    "tall": ((30_011, 3), (3, 3), "rows", "rows"),
    "few_rows": ((2, 523), (523, 701), "rows", "rows"),
    "matrix_vector": ((701, 523), (523,), "rows", "rows"),
    "dot": ((200_003,), (200_003,), "rows", "rows"),
    "outer": ((401, 1), (1, 307), "rows", "rows"),
    "stack": ((3001, 3, 3), (3001, 3, 3), "rows", "rows"),
}


def factors(kind, dtype="float64", values=whole):
    a, b, a_layout, b_layout = PRODUCTS[kind]
    return laid_out(values(a, dtype), a_layout), laid_out(values(b, dtype), b_layout)


def check_a_threaded_product():
    a, b = np.ones((400, 600)), np.ones((600, 400))
    with gs.options(threads=3):
        assert (gs.matmul(a, b) == 600).all()


def endless_operands():
    """Minutes of work on very little memory."""
    return np.broadcast_to(np.ones((1, 1)), (1500, 10**8)), np.broadcast_to(1.0, (10**8, 1500))
