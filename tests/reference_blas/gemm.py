"""BLAS's gemm in terms of gs.gemm, for shim.c. Arrays and scalars arrive as addresses."""

import ctypes
import os

import numpy as np

import gemmsmith as gs

OPERATIONS = {"N": np.asarray, "T": gs.matrix_transpose, "C": gs.adjoint}
# Lets the test show that the tester notices a wrong result, and that it came from here.
ERROR = float(os.environ.get("GEMM_ERROR", 0))


def gemm(code, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    size = np.dtype(code).itemsize

    def matrix(address, rows, cols, leading):
        memory = (ctypes.c_char * (leading * cols * size)).from_address(address)
        return np.ndarray((rows, cols), code, memory, strides=(size, leading * size))

    def factor(operation, address, rows, cols, leading):
        shape = (rows, cols) if operation == "N" else (cols, rows)
        return OPERATIONS[operation](matrix(address, *shape, leading))

    alpha, beta = (matrix(x, 1, 1, 1).item() for x in (alpha, beta))
    a, b, c = factor(op_a, a, m, k, lda), factor(op_b, b, k, n, ldb), matrix(c, m, n, ldc)
    gs.gemm(a, b, c=c, alpha=alpha * (1 + ERROR), beta=beta, out=c)
