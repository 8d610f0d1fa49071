"""Arrays that touch an inaccessible page, so that a stray access ends the process."""

import ctypes
import mmap
import sys

import numpy as np

_PAGE = mmap.PAGESIZE


def _pages(size):
    private = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
    return np.frombuffer(mmap.mmap(-1, size, **private), np.uint8)


def _protect(memory, *, is_readable=False):
    span = ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size)
    if sys.platform == "win32":
        access = 2 if is_readable else 1  # PAGE_READONLY, PAGE_NOACCESS
        assert ctypes.windll.kernel32.VirtualProtect(*span, access, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(*span, mmap.PROT_READ if is_readable else 0) == 0


class Guarded:
    """`array` has the values and strides of `x`. Its lowest or highest byte, as `end` is "low" or
    "high", is next to a guard. All other bytes between the guards are poison."""

    def __init__(self, x, end, is_writable=False):
        low, high = np.lib.array_utils.byte_bounds(x)
        room = -(-(high - low) // _PAGE) * _PAGE
        mapping = _pages(room + 2 * _PAGE)
        self._inside = mapping[_PAGE:-_PAGE]
        self._inside[:] = 0xFF
        start = x.ctypes.data - low + (0 if end == "low" else room - (high - low))
        self.array = np.ndarray(x.shape, x.dtype, self._inside, start, x.strides)
        self.array[...] = x
        self._bytes = np.ndarray(
            (*x.shape, x.itemsize), np.uint8, self._inside, start, (*x.strides, 1)
        )
        _protect(mapping[:_PAGE])
        _protect(mapping[-_PAGE:])
        if not is_writable:
            _protect(self._inside, is_readable=True)

    def stray_bytes(self):
        """How many bytes outside the array's own elements have changed."""
        return np.count_nonzero(self._inside != 0xFF) - np.count_nonzero(self._bytes != 0xFF)


def unreadable(shape, dtype="float64"):
    """An array of which no element can be read or written."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    mapping = _pages(size)
    _protect(mapping)
    return mapping.view(dtype).reshape(shape)


def true_with_a_hole(shape, start, stop):
    """Row-major bools, all true. Of each row, the pages within [start, stop) cannot be read."""
    mapping = _pages(int(np.prod(shape)))
    mapping[:] = 1
    for row in mapping.reshape(shape):
        hole = row[start:stop]
        hole = hole[-hole.ctypes.data % _PAGE :]
        assert hole.size >= _PAGE
        _protect(hole[: hole.size // _PAGE * _PAGE])
    return mapping.view(bool).reshape(shape)
