"""Chooses each thread's tile of a box, and pads shared memory against bank conflicts."""

import collections
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .. import estimates
from ..launches import VECTOR_BYTES
from .boxes import BoxExtents, Limits, copy_width, multiplications, volume
from .nest import Nest, NestStage, Tensor

# An extent for each axis of the nest. Along a summed axis it is the number of terms unrolled.
ThreadTile = tuple[int, ...]

_WARP = 32
_BANKS_BYTES, _BANK_BYTES = 128, 4  # what shared memory serves in a cycle, and one bank of it
_MAX_SIDE = 16
_MAX_UNROLLED_PRODUCTS = 512  # more would take long to compile, and gain nothing
_MAX_UNROLLED_TERMS = 32
_FINALISTS = 12  # tiles whose bank conflicts are counted
_INSTRUCTIONS_PER_CYCLE = 4  # one for each quarter of a multiprocessor


class Shelf(NamedTuple):
    """A tensor's box in shared memory: dense, but for `padding` bytes after every `period`."""

    tensor: Tensor
    box: BoxExtents
    period: int = 1
    padding: int = 0

    def padded(self, offset: int) -> int:
        return offset + offset // self.period * self.padding

    def dense_step(self, axis: int) -> int:
        axes = self.tensor.axes
        faster = axes[: axes.index(axis)] if axis in axes else None
        return 0 if faster is None else self.tensor.itemsize * volume(faster, self.box)

    def step(self, axis: int, count: int = 1) -> int:
        """The bytes from an element to the one `count` further along this axis."""
        return self.padded(count * self.dense_step(axis))

    @property
    def size(self) -> int:
        return self.padded(self.tensor.itemsize * volume(self.tensor.axes, self.box))

    def width(self, tile: ThreadTile) -> int:
        """The bytes that one instruction can move between here and a thread's registers."""
        run, aligned = self.tensor.itemsize, [self.period, self.padding] if self.padding else []
        for axis in self.tensor.axes:
            if tile[axis] < self.box[axis]:
                return math.gcd(VECTOR_BYTES, run * tile[axis], run * self.box[axis], *aligned)
            run *= tile[axis]
        return math.gcd(VECTOR_BYTES, run, *aligned)


class NestTiling(NamedTuple):
    tiles: tuple[ThreadTile, ...]  # for each stage
    shelves: Mapping[int, Shelf]  # by role


def threads_along(stage: NestStage, box: BoxExtents, tile: ThreadTile) -> dict[int, int]:
    """By axis, fastest first. Where a tile does not divide its axis, the last two overlap."""
    return {axis: -(-box[axis] // tile[axis]) for axis in stage.result.axes}


@functools.lru_cache(1024)
def tiling_for(nest: Nest, box: BoxExtents, limits: Limits) -> NestTiling:
    tiles: list[ThreadTile] = []
    shelves: dict[int, Shelf] = {}
    for stage in nest.stages:
        addends = nest.addends if stage is nest.stages[-1] else ()
        tile, own = _TileSearch(nest, stage, addends, box, limits).best()
        tiles.append(tile)
        shelves |= own  # so an intermediate result is padded for the stage that reads it
    return NestTiling(tuple(tiles), shelves)


class _TileSearch:
    """Chooses one stage's tile, by the cycles for which it keeps a multiprocessor busy."""

    def __init__(
        self,
        nest: Nest,
        stage: NestStage,
        addends: Sequence[Tensor],
        box: BoxExtents,
        limits: Limits,
    ) -> None:
        self._nest, self._stage, self._box, self._limits = nest, stage, box, limits
        self._dense = [Shelf(x, box) for x in (*stage.inputs, *addends, stage.result)]

    def best(self) -> tuple[ThreadTile, dict[int, Shelf]]:
        def unhindered(tile: ThreadTile) -> float:
            least = (max(1, x.width(tile) / _BANK_BYTES) for x in self._dense)
            return self._cycles(tile, list(zip(self._dense, least, strict=True)))

        finalists = sorted(self._tiles(), key=unhindered)[:_FINALISTS]
        padded = {tile: [self._padded(x, tile) for x in self._dense] for tile in finalists}
        tile = min(finalists, key=lambda tile: self._cycles(tile, padded[tile]))
        return tile, {x.tensor.role: x for x, _ in padded[tile]}

    def _tiles(self) -> list[ThreadTile]:
        """Those that need no more threads than a block has. Awkward extents may need large ones."""
        axes, max_tile = self._stage.result.axes, self._limits.max_tile(self._nest)
        if not self._stage.summed:  # nothing is reused, so a larger tile saves nothing
            max_tile = min(max_tile, max(16, volume(axes, self._box) // self._limits.threads))
        while True:
            found = [
                self._unrolled(dict(zip(axes, sides, strict=True)))
                for sides in self._sides(axes, max_tile, self._limits.threads)
            ]
            if found:
                return found
            max_tile *= 2

    def _sides(self, axes: Sequence[int], sums: int, threads: int) -> Iterator[tuple[int, ...]]:
        if not axes:
            yield ()
        elif volume(axes, self._box) <= sums * threads:
            extent = self._box[axes[0]]
            for side in sorted({-(-extent // count) for count in range(1, extent + 1)}):
                count = -(-extent // side)
                is_usual = side == extent or extent % side == 0 or side <= _MAX_SIDE < 2 * extent
                if is_usual and side <= sums and count <= threads:
                    rest = self._sides(axes[1:], sums // side, threads // count)
                    yield from ((side, *others) for others in rest)

    def _unrolled(self, sides: dict[int, int]) -> ThreadTile:
        products = math.prod(sides.values()) * (4 if self._nest.sum_type.kind == "c" else 1)
        terms = max(1, min(_MAX_UNROLLED_TERMS, _MAX_UNROLLED_PRODUCTS // products))
        for axis in self._stage.summed:
            sides[axis] = max(x for x in range(1, terms + 1) if self._box[axis] % x == 0)
            terms //= sides[axis]
        return tuple(sides.get(axis, 1) for axis in range(len(self._box)))

    def _cycles(self, tile: ThreadTile, shelves: list[tuple[Shelf, float]]) -> float:
        """Takes the cycles that one access to each shelf costs a warp."""
        stage, box = self._stage, self._box
        sums, depth = volume(stage.result.axes, tile), volume(stage.summed, box)
        instructions = float(sums * depth * multiplications(self._nest))
        shared_cycles = 0.0
        for shelf, cycles in shelves:
            x = shelf.tensor
            rounds = depth // volume(stage.summed, tile) if x in stage.inputs else 1
            accesses = rounds * volume(x.axes, tile) * x.itemsize / shelf.width(tile)
            instructions += accesses
            shared_cycles += accesses * cycles
        warps = -(-math.prod(threads_along(stage, box, tile).values()) // _WARP)
        busy = warps * (shared_cycles + instructions / _INSTRUCTIONS_PER_CYCLE)
        return busy + estimates.SERIAL_INSTRUCTION_CYCLES * instructions

    def _padded(self, dense: Shelf, tile: ThreadTile) -> tuple[Shelf, float]:
        def cost(shelf: Shelf) -> tuple[float, int]:
            return (self._access_cycles(shelf, tile) + 0.5) / shelf.width(tile), shelf.size

        best = min([dense, *self._paddings(dense, tile)], key=cost)
        return best, self._access_cycles(best, tile)

    def _paddings(self, dense: Shelf, tile: ThreadTile) -> Iterator[Shelf]:
        """A period ends between two axes, or between two tiles, so offsets still add up."""
        x, box = dense.tensor, self._box
        periods = {dense.dense_step(axis) for axis in x.axes}
        if not x.is_intermediate:  # which two stages cut into tiles of their own
            kept = (i for i in x.axes if i in self._stage.result.axes and box[i] % tile[i] == 0)
            periods |= {dense.dense_step(axis) * tile[axis] for axis in kept}
        unit = copy_width(x, self._nest, box)
        for period in sorted(periods):
            for padding in (4, 8, 16, 32, 64):
                if 4 * padding <= period and period % unit == padding % unit == 0:
                    yield dense._replace(period=period, padding=padding)

    def _access_cycles(self, shelf: Shelf, tile: ThreadTile) -> int:
        """For the first warp. Threads that want different words of one bank take turns."""
        addresses = [0]
        for axis, count in threads_along(self._stage, self._box, tile).items():
            if len(addresses) < _WARP:
                last = self._box[axis] - tile[axis]
                starts = (shelf.step(axis, min(i * tile[axis], last)) for i in range(count)[:_WARP])
                addresses = [start + x for start in starts for x in addresses]
        unit = max(shelf.width(tile), _BANK_BYTES)
        words, banks = [x // unit for x in addresses[:_WARP]], _BANKS_BYTES // unit
        # Wide accesses are served a part of the warp at a time; twice as much if pairs agree.
        pairs = ([(x, words[i & ~bit]) for i, x in enumerate(words)] for bit in (1, 2))
        part = banks * (2 if any(all(x == y for x, y in each) for each in pairs) else 1)
        return sum(
            max(collections.Counter(x % banks for x in set(words[first : first + part])).values())
            for first in range(0, len(words), part)
        )
