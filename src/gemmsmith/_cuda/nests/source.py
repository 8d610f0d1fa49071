"""Writes a nest's kernel. The copies that it calls are in kernels/nest.cu."""

import itertools
import math
from collections.abc import Iterator, Sequence

from ..._core.operands import BIAS, SLOT_NAMES, C
from ..commands import round_up
from ..launches import VECTOR_BYTES
from .boxes import BoxExtents, Limits, copy_width, is_cut, replaced, runs_of, volume
from .nest import Nest, NestStage, Tensor
from .tiles import NestTiling, Shelf, ThreadTile, threads_along

TileIndex = dict[int, int]  # an index along each of some axes, within a tile

_REGISTERS = 1 << 16  # of a multiprocessor
_OTHER_REGISTERS = 48  # that a thread needs beside its sums
_MAX_RESIDENT_THREADS = 1024  # what the smallest multiprocessor holds


def kernel_text(nest: Nest, box: BoxExtents, tiling: NestTiling, limits: Limits) -> str:
    starts, size = _allocate(nest, tiling)
    stages = [_StageWriter(nest, box, tiling, index) for index in range(len(nest.stages))]
    tiles = zip(nest.stages, tiling.tiles, strict=True)
    sums = max(volume(stage.result.axes, tile) for stage, tile in tiles)
    registers = _OTHER_REGISTERS + round_up(3 * sums * max(4, nest.sum_type.itemsize) // 8, 16)
    resident = max(1, min(_MAX_RESIDENT_THREADS, _REGISTERS // registers) // limits.threads)
    cut = sum(1 << axis for axis in nest.out.axes if is_cut(nest, box, axis))
    lines = [
        *(_description(x, nest, box, tiling.shelves[x.role]) for x in nest.operands),
        f'extern "C" __global__ void __launch_bounds__(THREADS, {resident})',
        "nest(Frame frame, Geometry geometry) {",
        f"__shared__ Bits<16> memory[{size // VECTOR_BYTES}];",
        *(f"char *const {_name(x)} = (char *)memory + {start};" for x, start in starts.items()),
        f"Index box = box_of<{cut}ull>(blockIdx.x, geometry.grid);",
        *(line for stage in stages for line in stage.lines()),
        _copy("store", nest.out),
        "}",
    ]
    return "\n".join(lines)


def _allocate(nest: Nest, tiling: NestTiling) -> tuple[dict[Tensor, int], int]:
    """Where each tensor starts in shared memory, and the bytes in all."""
    starts: dict[Tensor, int] = {}

    def place(tensors: Sequence[Tensor], start: int) -> int:
        for x in tensors:
            starts[x] = start
            start += round_up(tiling.shelves[x.role].size, VECTOR_BYTES)
        return start

    # The result overwrites the inputs. The addends are still needed then.
    return starts, place(nest.addends, max(place(nest.inputs, 0), place([nest.out], 0)))


def _name(x: Tensor) -> str:
    return f"partial{x.role}" if x.is_intermediate else SLOT_NAMES[x.role]


def _type(x: Tensor) -> str:
    return "Sum" if x.is_intermediate else f"Type{_name(x).title()}"


def _copy(function: str, x: Tensor) -> str:
    name = _name(x)
    arguments = f"{name}, frame.{name}, geometry.{name}, geometry.grid, box"
    return f"{function}<Box{name.title()}>({arguments});"


def _description(x: Tensor, nest: Nest, box: BoxExtents, shelf: Shelf) -> str:
    """What the copies need to know of an operand's box."""
    runs = [
        f"{{{axes[0]}, {axes[-1]}, {length}, {box[axes[-1]]}, {is_cut(nest, box, axes[-1]):d}}}"
        for axes, length in runs_of(x, nest, box)
    ] or ["{0, 0, 1, 1, 0}"]
    return (
        f"struct Box{_name(x).title()} {{ typedef {_type(x)} Element;\n"
        f"static constexpr int RUNS = {len(runs)}, COUNT = {volume(x.axes, box)}, "
        f"VECTOR = {copy_width(x, nest, box) // x.itemsize}, "
        f"PERIOD = {shelf.period}, PADDING = {shelf.padding};\n"
        "__device__ static constexpr AxisRun run(int i) { "
        f"const AxisRun all[] = {{{', '.join(runs)}}}; return all[i]; }} }};"
    )


def _points(axes: Sequence[int], tile: ThreadTile) -> Iterator[TileIndex]:
    """The first axis moves fastest."""
    for indices in itertools.product(*(range(tile[axis]) for axis in reversed(axes))):
        yield dict(zip(reversed(axes), indices, strict=True))


class _StageWriter:
    def __init__(self, nest: Nest, box: BoxExtents, tiling: NestTiling, index: int) -> None:
        self._nest, self._box, self._shelves = nest, box, tiling.shelves
        self._stage: NestStage = nest.stages[index]
        self._tile, self._is_first = tiling.tiles[index], index == 0
        self._addends = () if self._stage.result.is_intermediate else nest.addends
        self._threads = threads_along(self._stage, box, self._tile)
        self._sums = list(_points(self._stage.result.axes, self._tile))
        depth = nest.depth_axis
        self._walked = depth if depth is not None and is_cut(nest, box, depth) else None
        self._lines: list[str] = []
        self._values: dict[str, str] = {}  # the variables in scope, by their expressions

    def lines(self) -> list[str]:
        stage, nest, add = self._stage, self._nest, self._lines.append
        add(f"{{ const bool has_tile = threadIdx.x < {math.prod(self._threads.values())};")
        self._find_tile()
        add(f"Sum sums[{len(self._sums)}] = {{}};")
        if self._is_first:
            self._lines += [_copy("load", x) for x in nest.addends]
        if (axis := self._walked) is not None:
            add("#pragma unroll 1")
            add(f"for (Count &turn = box.at[{axis}]; turn < geometry.split.slices; turn++) {{")
            add(f"const int terms = inside(geometry.grid.sizes[{axis}], turn, {self._box[axis]});")
        if self._is_first:
            self._lines += [_copy("load", x) for x in nest.inputs if not x.is_intermediate]
            add("await_loads();")
        add("if (has_tile) {")
        self._sum(stage.summed[::-1], self._tile)
        add("}")
        if not stage.result.is_intermediate:
            add("await_readers();")
        if self._walked is not None:
            add("}")
        add("if (has_tile) {")
        self._write()
        add("}\nawait_results(); }")
        return self._lines

    def _find_tile(self) -> None:
        """Points at this thread's first element of each tensor."""
        stage, below = self._stage, 1
        places = {}
        for axis, count in self._threads.items():
            if count > 1:
                side, extent = self._tile[axis], self._box[axis]
                index = f"threadIdx.x / {below} % {count}"
                if extent % side:
                    index, side = f"least({index} * {side}, {extent - side})", 1
                self._lines.append(f"const int i{axis} = {index};")
                places[axis] = side
            below *= count
        for x in (*stage.inputs, *self._addends, stage.result):
            shelf = self._shelves[x.role]
            offsets = (f" + i{axis} * {shelf.step(axis, side)}" for axis, side in places.items())
            self._lines.append(f"char *const own_{_name(x)} = {_name(x)}{''.join(offsets)};")

    def _sum(self, loops: Sequence[int], tile: ThreadTile) -> None:
        """Nests a loop for each of these summed axes, around the terms that the tile unrolls."""
        if not loops:
            return self._multiply(tile)
        axis, *inner = loops
        k, side = f"k{axis}", tile[axis]
        end = "terms" if axis == self._walked else self._box[axis]
        self._lines.append(f"int {k} = 0;")
        # The last turn of a walked axis may end with too few terms for the unrolled loop.
        for step in dict.fromkeys([side, 1] if axis == self._walked else [side]):
            self._lines.append(f"#pragma unroll 1\nfor (; {k} + {step} <= {end}; {k} += {step}) {{")
            self._sum(inner, replaced(tile, axis, step))
            self._lines.append("}")
        return None

    def _multiply(self, tile: ThreadTile) -> None:
        stage, self._values = self._stage, {}
        for term in _points(stage.summed, tile):
            for index, place in enumerate(self._sums):
                point = place | term
                values = [self._value(x, point, tile) for x in stage.factors]
                if w := stage.weights:
                    weight = f"{self._element(w, point, tile)}, {w.is_conjugated:d}"
                    values[-1] = self._named(f"times_weight({values[-1]}, {weight})")
                factors = ", ".join(values)
                if stage.summed:
                    function = "add_product" if len(values) == 2 else "plus"
                    total = f"{function}(sums[{index}], {factors})"
                else:  # so that a lone -0 keeps its sign
                    total = f"times({factors})" if len(values) == 2 else factors
                self._lines.append(f"sums[{index}] = {total};")

    def _write(self) -> None:
        result, tile, self._values = self._stage.result, self._tile, {}
        addends = {x.role: x for x in self._addends}
        packs: dict[int, dict[int, str]] = {}
        for index, point in enumerate(self._sums):
            value = f"sums[{index}]"
            if not result.is_intermediate:
                c, bias = (
                    self._element(addends[x], point, tile) if x in addends else "{}"
                    for x in (C, BIAS)
                )
                value = f"combine(frame, geometry, {value}, {c}, {bias})"
            start, lane, _ = self._locate(result, point, tile)
            packs.setdefault(start, {})[lane] = value
        for start, lanes in packs.items():
            values = ", ".join(lanes[lane] for lane in range(len(lanes)))
            kind = f"Pack<{_type(result)}, {len(lanes)}>"
            self._lines.append(f"write(own_{_name(result)} + {start}, {kind}{{{{{values}}}}});")

    def _locate(self, x: Tensor, point: TileIndex, tile: ThreadTile) -> tuple[int, int, int]:
        """The offset of the pack that holds this element, its place there, and its length."""
        shelf = self._shelves[x.role]
        width = shelf.width(tile)
        offset = sum(shelf.step(axis) * point[axis] for axis in x.axes)
        return offset - offset % width, offset % width // x.itemsize, width // x.itemsize

    def _element(self, x: Tensor, point: TileIndex, tile: ThreadTile) -> str:
        start, lane, count = self._locate(x, point, tile)
        summed = (axis for axis in self._stage.summed if axis in x.axes)
        terms = "".join(f" + k{axis} * {self._shelves[x.role].step(axis)}" for axis in summed)
        pack = self._named(f"read<{_type(x)}, {count}>(own_{_name(x)}{terms} + {start})")
        return f"{pack}.at[{lane}]"

    def _value(self, x: Tensor, point: TileIndex, tile: ThreadTile) -> str:
        element = self._element(x, point, tile)
        if x.is_intermediate:
            return element
        return self._named(f"as_sum({element}, {x.is_conjugated:d})")

    def _named(self, expression: str) -> str:
        if expression not in self._values:
            self._values[expression] = name = f"v{len(self._values)}"
            self._lines.append(f"const auto {name} = {expression};")
        return self._values[expression]
