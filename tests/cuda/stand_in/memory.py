"""Host memory in the part of device memory. It starts as NaN, and every access is checked."""

import ctypes
import weakref

import numpy as np

_MARGIN = 512


class Block:
    def __init__(self, size, device):
        self.size, self.device = size, device
        room = np.full(size + 3 * _MARGIN, 0xFF, np.uint8)
        start = _MARGIN + -room.ctypes.data % _MARGIN
        self.bytes = room[start : start + size]
        self.margins = room[:start], room[start + size :]
        self.address = room.ctypes.data + start


class Lent:
    """The bytes of a dense host array, which has no margins."""

    def __init__(self, array):
        self.address, self.size, self.device, self.margins = array.ctypes.data, array.nbytes, 0, ()


class Memory:
    def __init__(self):
        self._live = weakref.WeakSet()
        self.limit = float("inf")

    def __len__(self):
        return len(self._live)

    def allocate(self, size, device):
        """The block is freed with its last reference."""
        if size > self.limit:
            raise MemoryError(f"{size} bytes")
        return self._adopt(Block(size, device))

    def lend(self, array):
        """The array counts as device memory while the result is kept."""
        return self._adopt(Lent(array))

    def _adopt(self, block):
        self._live.add(block)
        return block

    def require_live(self, address, size, device):
        for block in list(self._live):
            if block.address <= address and address + size <= block.address + block.size:
                assert block.device == device, "the memory is on another device"
                return
        raise AssertionError(f"{size} bytes at {address:#x} are not within a live allocation")

    def require_margins_intact(self):
        for block in list(self._live):
            assert all(x.min() == 0xFF for x in block.margins), "a write beside an allocation"

    def view(self, address, dtype, shape, steps, device):
        """Steps count elements, and are not negative."""
        dtype = np.dtype(dtype)
        assert address % dtype.itemsize == 0 and min(steps) >= 0
        size = dtype.itemsize * (1 + sum((n - 1) * s for n, s in zip(shape, steps, strict=True)))
        self.require_live(address, size, device)
        raw = (ctypes.c_char * size).from_address(address)
        return np.ndarray(shape, dtype, raw, strides=[dtype.itemsize * s for s in steps])
