"""Which strided operands cuBLAS can read as they are. It is told that all are column-major."""

from collections.abc import Sequence

from .._core.problem import Operand
from .cublas import BlasMatrix, Operation


def as_matrix(operand: Operand, batch: Sequence[int], rows: int, cols: int) -> BlasMatrix | None:
    """None if it needs a copy. cuBLAS conjugates only what it also transposes."""
    step = _batch_step(operand, batch)
    if step is None:
        return None
    if not operand.is_conjugated and (ld := _leading_dimension(operand, rows, cols)):
        return BlasMatrix(Operation.PLAIN, rows, cols, ld, step)
    if ld := _leading_dimension(operand.T, cols, rows):
        operation = Operation.ADJOINT if operand.is_conjugated else Operation.TRANSPOSE
        return BlasMatrix(operation, cols, rows, ld, step)
    return None


def as_plain(operand: Operand, batch: Sequence[int], rows: int, cols: int) -> BlasMatrix | None:
    """For a matrix that cuBLAS cannot transpose, such as the result."""
    matrix = as_matrix(operand, batch, rows, cols)
    return matrix if matrix and matrix.operation is Operation.PLAIN else None


def as_addend(operand: Operand, batch: Sequence[int], rows: int, cols: int) -> BlasMatrix | None:
    """For cuBLASLt's C, which may also repeat one column, by a leading dimension of zero."""
    if cols > 1 and operand.col == 0:
        column = as_plain(operand, batch, rows, 1)
        return column and column._replace(cols=cols, ld=0)
    return as_plain(operand, batch, rows, cols)


def _leading_dimension(operand: Operand, rows: int, cols: int) -> int | None:
    """The stride of an axis of length one means nothing."""
    if rows > 1 and not operand.has_dense_columns:
        return None
    ld = operand.col // operand.dtype.itemsize if cols > 1 else rows
    return ld if ld >= rows else None


def _batch_step(operand: Operand, batch: Sequence[int]) -> int | None:
    """The one stride that walks the whole stack, last axis fastest, if there is one."""
    first = expected = operand.batch[-1] if batch else 0
    for size, step in zip(reversed(batch), reversed(operand.batch), strict=True):
        if step != expected:
            return None
        expected *= size
    return first // operand.dtype.itemsize if first >= 0 else None
