"""Which of NumPy's products to take. The answer follows from the call alone, so bits repeat."""

from .._call import A, Array, B, Call

# With every size at least this, a product is what BLAS is tuned for.
_BLAS_SIZE = 128


def expects_gain(call: Call) -> bool:
    a, b = call.arrays[A], call.arrays[B]
    assert a and b
    if 0 in a.shape or 0 in b.shape:
        return False
    if a.dtype != b.dtype or not all(_suits_blas(x) for x in call.arrays if x):
        return True
    return min(*a.shape[-2:], *b.shape[-2:]) < _BLAS_SIZE


def _suits_blas(array: Array) -> bool:
    steps = array.strides[-2:]
    is_dense = len(steps) < 2 or 1 in array.shape[-2:] or min(steps) == array.dtype.itemsize
    return array.dtype.char in "fdFD" and array.dtype.isnative and is_dense
