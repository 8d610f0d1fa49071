"""How a Packed lies in memory. That follows from its shape, dtype and flags, never the CPU."""

from typing import NamedTuple

import numpy as np

from .call import QUANTIZED, ROUNDS_ROWS, DType

GROUP = 4  # int8 neighbours along k that one lane of a dot-product instruction takes
MAX_LEVEL = 127  # of a quantised value; leaving out -128 keeps a pair of products within int16
LEVELS, SCALES = np.dtype(np.int8), np.dtype(np.float32)

_PANEL_ROW_BYTES = 256  # four of the widest vectors, once loaded
_PADDING_SHARE, _TRIFLING_BYTES = 0.25, 256 << 10
# So few columns, this long, fill vectors better along k.
_FEW_COLUMNS, _FEW_COLUMNS_BYTES, _LONG_COLUMN = 12, 48, 64


class Storage(NamedTuple):
    """Panels of `width` columns, one after another; with a width of 0, a plain matrix."""

    width: int
    rows: int  # of a panel
    row: int  # strides in bytes, within a panel
    col: int
    is_quantized: bool = False
    is_grouped: bool = False  # a row holds GROUP terms of each column, and a last one their sums

    @property
    def panel_bytes(self) -> int:
        return self.rows * self.row


def storage_of(dtype: DType, shape: tuple[int, ...], flags: int) -> Storage:
    """`dtype` is that of the matrix which it stands for."""
    (k, n), is_quantized = shape, bool(flags & QUANTIZED)
    width, is_grouped = _PANEL_ROW_BYTES // dtype.itemsize, bool(flags & ROUNDS_ROWS)
    size = LEVELS.itemsize if is_quantized else dtype.itemsize
    padding = -n % width
    fills_panels = n >= width and (
        padding <= _PADDING_SHARE * n or padding * k * size <= _TRIFLING_BYTES
    )
    if is_grouped:
        width = width if fills_panels else max(n, 1)
        return Storage(width, -(-k // GROUP) + 1, width * GROUP, GROUP, True, True)
    if fills_panels:
        return Storage(width, k, width * size, size, is_quantized)
    if n <= min(_FEW_COLUMNS, _FEW_COLUMNS_BYTES // dtype.itemsize) and k >= _LONG_COLUMN:
        return Storage(0, k, size, k * size, is_quantized)
    return Storage(0, k, n * size, size, is_quantized)
