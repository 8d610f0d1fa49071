"""Rounds the columns of a matrix to int8."""

import numpy as np

from .._core.dtypes import kind_of
from .._core.storage import GROUP, LEVELS, MAX_LEVEL, SCALES

_MAX_ROUNDED_TERMS = (2**31 - 1) // (2 * MAX_LEVEL**2)  # a row of one sign has twice the levels
# Without these bits of a scale, its product with any level is exact in float32.
_DROPPED_BITS = MAX_LEVEL.bit_length()
_ELEMENTS_AT_ONCE = 1 << 18


def levels_and_scales(matrix: np.ndarray, rounds_rows: bool) -> tuple[np.ndarray, np.ndarray]:
    if kind_of(matrix.dtype) not in "biuf":
        raise TypeError(f"quantize: b must hold real numbers, not {matrix.dtype}")
    k, n = matrix.shape
    if rounds_rows and k > _MAX_ROUNDED_TERMS:
        raise ValueError(
            f"quantize: sums over {k} rows could overflow int32; "
            f"activations=True takes at most {_MAX_ROUNDED_TERMS}"
        )
    levels, scales = np.empty_like(matrix, LEVELS), np.empty(n, SCALES)
    step = max(1, _ELEMENTS_AT_ONCE // max(k, 1))
    with np.errstate(all="ignore"):
        for left in range(0, n, step):
            part = slice(left, left + step)
            columns = matrix[:, part].astype(SCALES)
            largest = np.abs(columns).max(axis=0, initial=0)
            if not np.isfinite(largest).all():
                column = left + np.isfinite(largest).argmin()
                raise ValueError(f"quantize: column {column} of b is not all finite in float32")
            scales[part] = _shortened(largest / MAX_LEVEL)
            levels[:, part] = np.rint(columns / scales[part]).clip(-MAX_LEVEL, MAX_LEVEL)
    return levels, scales


def _shortened(scales: np.ndarray) -> np.ndarray:
    """Rounded down, so that no product overflows, but never to a subnormal number or zero."""
    bits = np.maximum(scales, np.finfo(SCALES).tiny).view(np.uint32)
    shortened: np.ndarray = (bits >> _DROPPED_BITS << _DROPPED_BITS).view(SCALES)
    return shortened


def in_groups(levels: np.ndarray) -> np.ndarray:
    """As int32, GROUP rows to a row. A last row holds the columns' sums, for a's shifts."""
    k, n = levels.shape
    groups = np.zeros((-(-k // GROUP) + 1, n, GROUP), LEVELS)
    for place in range(GROUP):
        rows = levels[place::GROUP]
        groups[: len(rows), :, place] = rows
    lanes = groups.view(np.int32)[..., 0]
    lanes[-1] = levels.sum(axis=0, dtype=np.int32)
    return lanes


def out_of_groups(lanes: np.ndarray, k: int) -> np.ndarray:
    rows, n = lanes.shape
    groups = np.ascontiguousarray(lanes)[..., None].view(LEVELS)
    return groups.swapaxes(1, 2).reshape(rows * GROUP, n)[:k]
