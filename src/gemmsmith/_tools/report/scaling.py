"""Cuts a call down along axes that its time is proportional to, so that a long one can be timed."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ..._core.contraction.subscripts import Equation, parse_einsum, parse_tensordot
from .sketches import ArraySketch, Sketch, arrays_in

_Labels = Sequence[Hashable]  # one for each axis of an array; None for an axis that stays whole
_SUBSCRIPTS = {
    "vecdot": "...k,...k->...",
    "matvec": "...ik,...k->...i",
    "vecmat": "...k,...kj->...j",
}
# Cut any shorter, a tall matrix's time would be that of its square part.
_MIN_TALL_ROWS, _MIN_ROWS_PER_COLUMN = 2048, 16


class Scalable(NamedTuple):
    arrays: list[ArraySketch]  # in the order of `arrays_in`
    labels: Sequence[_Labels]
    min_size: int = 1

    @property
    def sizes(self) -> dict[Hashable, int]:
        sizes: dict[Hashable, int] = {}
        for array, labels in zip(self.arrays, self.labels, strict=True):
            for label, size in zip(labels, array.shape, strict=True):
                if label is not None:
                    sizes[label] = max(size, sizes.get(label, 0))
        return sizes

    def cut_to(self, wanted: float) -> tuple[list[ArraySketch], float]:
        """About that fraction of the work, or the least there can be; and the true fraction."""
        full = self.sizes
        sizes, fraction = dict(full), 1.0
        while fraction > 1.01 * wanted and (top := max(sizes.values(), default=0)) > self.min_size:
            # Labels of one size shrink together, which keeps `a.T @ a` symmetric.
            labels = [x for x, size in sizes.items() if size == top]
            factor = max(0.5, (wanted / fraction) ** (1 / len(labels)))
            sizes |= dict.fromkeys(labels, max(self.min_size, int(top * factor)))
            fraction = math.prod(sizes[x] / full[x] for x in full)
        return [_cut(x, y, sizes) for x, y in zip(self.arrays, self.labels, strict=True)], fraction


def scalable(hook: str, made: Sketch) -> Scalable:
    arrays = arrays_in(made.values)
    if hook == "tall":
        sizes = sorted({size for x in arrays for size in x.shape})
        labels = [[0 if n == sizes[-1] else None for n in x.shape] for x in arrays]
        others = max(sizes[:-1], default=1)
        return Scalable(arrays, labels, max(_MIN_TALL_ROWS, _MIN_ROWS_PER_COLUMN * others))
    if hook == "linalg":
        cores = [1 + x.count(",") for x in made.function.signature.split("->")[0].split("),")]
        pairs = zip(arrays, cores, strict=True)
        return Scalable(arrays, [[*range(n - len(x.shape), 0), *[None] * n] for x, n in pairs])
    if hook in ("narrow", "add", "subtract"):
        return Scalable(arrays, [range(-len(x.shape), 0) for x in arrays])
    if hook == "vdot" and arrays[0].shape != arrays[1].shape:
        return Scalable(arrays, [[None] * len(x.shape) for x in arrays])
    equation = _equation(hook, made, [len(x.shape) for x in made.inputs])
    return Scalable(arrays, [*equation.inputs, equation.output][: len(arrays)])


def _equation(hook: str, made: Sketch, ndims: list[int]) -> Equation:
    args = made.args
    if hook.endswith("einsum"):
        lists = (*args[1::2], *args[-1:] * (len(args) % 2))
        return parse_einsum(lists if isinstance(args[0], ArraySketch) else args[0], ndims)
    a, b = ndims[:2]  # a third is `out`
    if hook == "matmul":
        (left, i), (right, j) = ("...ik", "i") if a > 1 else ("k", ""), ("...kj", "j")
        right, j = (right, j) if b > 1 else ("k", "")
        return parse_einsum(f"{left},{right}->...{i}{j}", (a, b))
    if hook in _SUBSCRIPTS:
        return parse_einsum(_SUBSCRIPTS[hook], (a, b))
    axes: dict[str, Any] = {
        "tensordot": made.values[2] if len(made.values) > 2 else 2,
        "inner": (-1, -1),
        "vdot": a,
    }
    return parse_tensordot(axes.get(hook, (-1, -min(b, 2))), (a, b))


def _cut(array: ArraySketch, labels: _Labels, sizes: dict[Hashable, int]) -> ArraySketch:
    """Its axes keep their order in memory, and what was dense stays so."""
    shape = [min(n, sizes.get(x, n)) for x, n in zip(labels, array.shape, strict=True)]
    strides, before, after = list(array.strides), 1, 1
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        if strides[axis] % before == 0:
            strides[axis] = strides[axis] // before * after
        if strides[axis] and shape[axis] != array.shape[axis]:
            before, after = before * array.shape[axis], after * shape[axis]
    return array._replace(shape=tuple(shape), strides=tuple(strides))
