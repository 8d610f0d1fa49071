"""Cases with an input that is a slice of a larger array, which a shape's letters cannot say."""

import numpy as np

from ..._interop.views import View
from ..samples import sample
from ..shapes import Shape
from .cases import Case
from .contests import Contest, contest_on, target_for

# Along the axis that is fastest in memory: the step, and the unused elements after each line.
STRIDES = {"padded": (1, 3), "strided": (2, 0), "reversed": (-1, 0)}


def restrided(x: np.ndarray, strides: str) -> np.ndarray:
    """A copy of a row-major or column-major matrix, or of a stack of them."""
    if x.strides[-1] > x.strides[-2]:
        return restrided(x.mT, strides).mT
    step, padding = STRIDES[strides]
    length = abs(step) * x.shape[-1]
    copy = np.zeros((*x.shape[:-1], length + padding), x.dtype)[..., :length][..., ::step]
    copy[...] = x
    return copy


def strided_case(shape: Shape, group: str, slot: int, strides: str) -> Case:
    def prepare() -> Contest:
        given = sample(shape)
        inputs = list(given.inputs)
        x = inputs[slot]
        is_view = isinstance(x, View)
        copy = restrided(x._array if is_view else x, strides)
        inputs[slot] = View(copy, x._flags) if is_view else copy
        return contest_on(shape, given._replace(inputs=tuple(inputs)), target_for(shape, given))

    return Case(group, f"{shape}, {'ab'[slot]} {strides}", prepare)
