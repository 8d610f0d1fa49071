"""Arrays that touch an inaccessible page, so that a stray access ends the process."""

import ctypes
import mmap

import numpy as np

_PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _protect(memory, access):
    assert _mprotect(memory.ctypes.data, memory.size, access) == 0


class Guarded:
    """`array` has the values and strides of `x`. Its lowest or highest byte, as `end` is "low" or
    "high", is next to a guard. All other bytes between the guards are poison."""

    def __init__(self, x, end, is_writable=False):
        low, high = np.lib.array_utils.byte_bounds(x)
        room = -(-(high - low) // _PAGE) * _PAGE
        mapping = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE, mmap.MAP_PRIVATE), np.uint8)
        self._inside = mapping[_PAGE:-_PAGE]
        self._inside[:] = 0xFF
        start = x.ctypes.data - low + (0 if end == "low" else room - (high - low))
        self.array = np.ndarray(x.shape, x.dtype, self._inside, start, x.strides)
        self.array[...] = x
        self._bytes = np.ndarray(
            (*x.shape, x.itemsize), np.uint8, self._inside, start, (*x.strides, 1)
        )
        _protect(mapping[:_PAGE], 0)
        _protect(mapping[-_PAGE:], 0)
        if not is_writable:
            _protect(self._inside, mmap.PROT_READ)

    def stray_bytes(self):
        """How many bytes outside the array's own elements have changed."""
        return np.count_nonzero(self._inside != 0xFF) - np.count_nonzero(self._bytes != 0xFF)


def unreadable(shape, dtype="float64"):
    """An array of which no element can be read or written."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    mapping = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    _protect(mapping, 0)
    return mapping.view(dtype).reshape(shape)
