"""Chooses the box: how much of each axis one block takes."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import estimates
from ..launches import VECTOR_BYTES
from .nest import MAX_WHOLE, Nest, NestStage, Tensor

BoxExtents = tuple[int, ...]  # an extent for each axis

_REGISTER_BYTES = 4


class Limits(NamedTuple):
    threads: int
    shared_bytes: int  # before padding, which adds up to a quarter
    sum_registers: int  # for each thread

    def max_tile(self, nest: Nest) -> int:
        return self.sum_registers // -(-nest.sum_type.itemsize // _REGISTER_BYTES)


class AxisRun(NamedTuple):
    """Axes of a tensor that one stride describes within a box. All but the last are whole."""

    axes: tuple[int, ...]
    length: int


def volume(axes: Iterable[int], extents: Sequence[int]) -> int:
    return math.prod(extents[axis] for axis in axes)


def counts_of(sizes: Sequence[int], box: BoxExtents) -> list[int]:
    return [-(-size // extent) for size, extent in zip(sizes, box, strict=True)]


def is_cut(nest: Nest, box: BoxExtents, axis: int) -> bool:
    return box[axis] < nest.sizes[axis] or nest.sizes[axis] > MAX_WHOLE


def runs_of(tensor: Tensor, nest: Nest, box: BoxExtents) -> list[AxisRun]:
    """Fastest first."""
    runs: list[AxisRun] = []
    for axis, continues in zip(tensor.axes, tensor.continues, strict=True):
        if runs and continues and not is_cut(nest, box, runs[-1].axes[-1]):
            runs[-1] = AxisRun((*runs[-1].axes, axis), runs[-1].length * box[axis])
        else:
            runs.append(AxisRun((axis,), box[axis]))
    return runs


def dense_bytes(tensor: Tensor, runs: list[AxisRun]) -> int:
    """How many of its bytes in a box lie side by side."""
    return tensor.itemsize * (runs[0].length if runs and tensor.continues[0] else 1)


def copy_width(tensor: Tensor, nest: Nest, box: BoxExtents) -> int:
    """The bytes that one instruction can move between global and shared memory."""
    if tensor.is_intermediate:
        return tensor.itemsize
    runs = runs_of(tensor, nest, box)
    between_runs = tensor.alignments[len(runs[0].axes) :] if runs else ()
    return math.gcd(VECTOR_BYTES, dense_bytes(tensor, runs), tensor.alignment, *between_runs)


def multiplications(nest: Nest) -> int:
    """How many float32 multiplications take as long as one in the nest's type."""
    return estimates.MULTIPLICATION_COSTS[nest.sum_type.name]


def traffic(nest: Nest, box: BoxExtents) -> float:
    """Bytes that a copy would move in the time that the blocks take to move theirs."""
    counts = counts_of(nest.sizes, box)
    turns, inputs = math.prod(counts), nest.inputs
    total = float(turns * estimates.BYTES_PER_TURN)
    for x in nest.operands:
        visits = turns if x in inputs else volume(nest.out.axes, counts)
        repeats = visits / volume(x.axes, counts) - 1
        own = x.itemsize * volume(x.axes, nest.sizes) * (1 + estimates.CACHED_BYTE_COST * repeats)
        total += own * (1 + estimates.BYTES_PER_RUN / dense_bytes(x, runs_of(x, nest, box)))
    return total


def arithmetic(nest: Nest, box: BoxExtents) -> float:
    """The same measure for the multiplications. Too few sums leave a multiprocessor waiting."""
    turns = math.prod(counts_of(nest.sizes, box))

    def work(stage: NestStage) -> int:
        sums = volume(stage.result.axes, box) * multiplications(nest)
        return volume(stage.summed, box) * max(sums, estimates.MIN_PARALLEL_SUMS)

    seconds = turns * sum(map(work, nest.stages)) / estimates.NEST_MULTIPLICATIONS_PER_SECOND
    return seconds * estimates.COPIED_BYTES_PER_SECOND


def shared_bytes(nest: Nest, box: BoxExtents) -> int:
    """The result takes the place of the inputs, which have all been read by then."""

    def size(*tensors: Tensor) -> int:
        return sum(x.itemsize * volume(x.axes, box) for x in tensors)

    return max(size(*nest.inputs), size(nest.out)) + size(*nest.addends)


@functools.lru_cache(1024)
def box_for(nest: Nest, limits: Limits) -> BoxExtents | None:
    """Grows the box along whichever axis saves most. None if the summed axes do not fit."""
    free = [*nest.out.axes, *([] if nest.depth_axis is None else [nest.depth_axis])]
    box = tuple(1 if axis in free else size for axis, size in enumerate(nest.sizes))
    max_sums = limits.threads * limits.max_tile(nest)

    def fits(box: BoxExtents) -> bool:
        sums = max(volume(stage.result.axes, box) for stage in nest.stages)
        return sums <= max_sums and shared_bytes(nest, box) <= limits.shared_bytes

    def cost(box: BoxExtents) -> float:
        return traffic(nest, box) + arithmetic(nest, box)

    if not fits(box) or max(box) > MAX_WHOLE:
        return None
    while True:
        now = cost(box)
        growths = {
            replaced(box, axis, extent): extent / box[axis]
            for axis in free
            for extent in _next_extents(box[axis], nest.sizes[axis])
        }
        gains = {x: (now - cost(x)) / math.log(ratio) for x, ratio in growths.items() if fits(x)}
        if max(gains.values(), default=0) <= 0:
            # A full box may still do better with one axis halved to make room for another.
            halved = [axis for axis in free if box[axis] > 2 and box[axis].bit_count() == 1]
            trades = (replaced(x, axis, box[axis] // 2) for x in growths for axis in halved)
            gains = {x: now - cost(x) for x in trades if fits(x)}
        if max(gains.values(), default=0) <= 0:
            return box
        box = max(gains, key=gains.__getitem__)


def replaced(extents: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*extents[:axis], extent, *extents[axis + 1 :])


def _next_extents(extent: int, size: int) -> Iterator[int]:
    """Powers of two keep the boxes' corners aligned."""
    if 2 * extent < size or extent < size > MAX_WHOLE:
        yield 2 * extent
    if extent < size <= MAX_WHOLE:
        yield size
