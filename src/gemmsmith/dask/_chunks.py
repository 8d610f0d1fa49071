"""Cuts operands so that their blocks pair up."""

import itertools
import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import dask.array as da
from dask.base import tokenize

from ._arrays import array_of, with_final_keys
from ._blocks import WAY_OUT, AxisPairs

Axes = Sequence[Hashable]
Chunks = tuple[Any, ...]  # the length of each block along one axis; NaN where it is unknown

INNER = "k"  # the axis that a product sums over, which never broadcasts


class Aligned(NamedTuple):
    chunks: dict[Hashable, Chunks]
    arrays: list[da.Array]
    unchecked: AxisPairs  # axes whose blocks can be compared only once they are computed


def stack_axes(count: int) -> list[Hashable]:
    """Numbered from the right, which is how they broadcast."""
    return list(range(-count, 0))


def aligned(*operands: tuple[da.Array, Axes], inner: Collection[Hashable] = (INNER,)) -> Aligned:
    """For arrays whose shapes fit, each with a name for each axis. `inner` axes never broadcast.

    `da.unify_chunks` would not do: it takes a lone block of unknown length to broadcast, and may
    never return if an axis is empty.
    """
    operands = tuple((_without_empty_blocks(array), axes) for array, axes in operands)
    cuts: dict[Hashable, list[Chunks]] = {}
    for array, axes in operands:
        for axis, own in zip(axes, array.chunks, strict=True):
            cuts.setdefault(axis, []).append(own)
    cuts = {axis: [x for x in each if x != (1,)] or [(1,)] for axis, each in cuts.items()}
    chunks = {axis: _common(each) for axis, each in cuts.items()}

    def recut(array: da.Array, axes: Axes) -> da.Array:
        changes = {
            position: chunks[axis]
            for position, (axis, own) in enumerate(zip(axes, array.chunks, strict=True))
            if _is_known(own) and own not in ((1,), chunks[axis])
        }
        return with_final_keys(array.rechunk(changes) if changes else array)

    def places(axis: Hashable) -> list[tuple[int, int]]:
        """Operands after the first count from the end, as a task may take the first twice."""
        return [
            (index and index - len(operands), position)
            for index, (array, axes) in enumerate(operands)
            for position, own in enumerate(axes)
            if own == axis and array.chunks[position] != (1,)
        ]

    unchecked = tuple(
        pair
        for axis, (first, *others) in cuts.items()
        # Two lone blocks are whole axes, so they may broadcast as arrays do.
        if others and not _is_known(first) and (len(first) > 1 or axis in inner)
        for pair in itertools.pairwise(places(axis))
    )
    return Aligned(chunks, list(itertools.starmap(recut, operands)), unchecked)


def _is_known(chunks: Chunks) -> bool:
    return not math.isnan(sum(chunks))


def _without_empty_blocks(array: da.Array) -> da.Array:
    """An empty axis keeps one. An axis of unknown length keeps all, since they pair by position."""
    kept = [
        [i for i, size in enumerate(chunks) if size] or [0]
        if _is_known(chunks)
        else range(len(chunks))
        for chunks in array.chunks
    ]
    if tuple(map(len, kept)) == array.numblocks:
        return array
    array = with_final_keys(array)
    name = f"gemmsmith-filled-{tokenize(array)}"
    places = itertools.product(*(range(len(blocks)) for blocks in kept))
    aliases = {
        (name, *place): (array.name, *old)
        for place, old in zip(places, itertools.product(*kept), strict=True)
    }
    chunks = [tuple(own[i] for i in blocks) for own, blocks in zip(array.chunks, kept, strict=True)]
    return array_of(name, aliases, [array], chunks, da.utils.meta_from_array(array))


def _common(cuts: list[Chunks]) -> Chunks:
    """An axis cut wherever any operand cuts it."""
    if all(map(_is_known, cuts)):
        ends = sorted({end for chunks in cuts for end in itertools.accumulate(chunks)})
        return tuple(end - start for start, end in itertools.pairwise([0, *ends]))
    if any(map(_is_known, cuts)):
        raise ValueError(f"an axis has an unknown length in only one operand; {WAY_OUT}")
    first, *others = dict.fromkeys(map(len, cuts))
    if others:
        raise ValueError(
            f"an axis of unknown length has {first} block(s) in one operand and "
            f"{others[0]} in the other; {WAY_OUT}"
        )
    return cuts[0] if len(cuts) == 1 else (math.nan,) * first
