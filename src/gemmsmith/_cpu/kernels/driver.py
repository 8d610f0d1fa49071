"""The loops around every kernel: finds a task's block, packs its factors and calls the kernel.

It knows no dtype and no size, so it is compiled once.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from ..._core.call import STORED_PANEL_BYTES
from ..._core.operands import BIAS, OUT, WEIGHTS, A, B, C, Operands
from ..jit import records
from ..jit.builder import Builder
from ..jit.records import AT_RUN_TIME
from ..jit.values import Index, Value, maximum, minimum, select
from ..machine.families import Family
from .abi import Box, Frame, Geometry, Steps
from .pack import Block


class Storage(IntEnum):
    """Where partial sums wait between one block of k and the next."""

    PRIVATE = 0  # the thread's scratch, for one block
    OUT = 1
    SHARED = 2  # one copy of the result for each slice of k; another step merges them


class Extent(NamedTuple):
    items: Any = AT_RUN_TIME
    rows: Any = AT_RUN_TIME
    cols: Any = AT_RUN_TIME
    depth: Any = AT_RUN_TIME


class Packing(NamedTuple):
    kernel: Any = AT_RUN_TIME  # 0: the factor is read where it lies
    offset: Any = AT_RUN_TIME  # in the thread's scratch
    panel: Any = AT_RUN_TIME


class Partials(NamedTuple):
    storage: Any = AT_RUN_TIME
    offset: Any = AT_RUN_TIME
    steps: Steps = Steps()
    slice_bytes: Any = AT_RUN_TIME


class Axis(NamedTuple):
    """A batch axis outside the geometry's own."""

    size: Any = AT_RUN_TIME
    steps: Operands[Any] = Operands.filled(AT_RUN_TIME)


class Schedule(NamedTuple):
    geometry: Geometry = Geometry()
    kernel: Any = AT_RUN_TIME
    tasks: Extent = Extent()  # how many along each dimension
    task: Extent = Extent()  # how large
    call: Extent = Extent()  # the most that the kernel is given at once; never fewer columns
    round_depth: Any = AT_RUN_TIME  # of a task's depth, how much one round covers
    outer_items: Any = AT_RUN_TIME  # positions along the outer axes
    outer_run: Any = AT_RUN_TIME  # and how many of them a task takes
    a: Packing = Packing()
    b: Packing = Packing()
    partials: Partials = Partials()
    is_lower: Any = AT_RUN_TIME
    is_sum: Any = AT_RUN_TIME  # a has the shape of the result
    axis_count: Any = AT_RUN_TIME  # that many Axis records follow


class Driver(NamedTuple):
    family: Family

    def generate(self, code: Builder) -> None:
        frame, plan = (
            records.read(code, Frame(), code.frame),
            records.read(code, Schedule(), code.params),
        )
        geometry, tasks, task = plan.geometry, plan.tasks, plan.task
        rest, positions = code.index, []
        for count in (tasks.cols, tasks.rows, tasks.depth, tasks.items):
            positions.append(rest % count)
            rest //= count
        col, row, slice_, item = positions
        left, top, first_item = col * task.cols, row * task.rows, item * task.items
        front = slice_ * task.depth + code.round * plan.round_depth
        back = minimum(minimum(front + plan.round_depth, (slice_ + 1) * task.depth), geometry.k)
        start = Extent(first_item, select(plan.is_lower > 0, maximum(top, left), top), left, front)
        stop = Extent(
            minimum(first_item + task.items, geometry.count),
            minimum(top + task.rows, geometry.m),
            minimum(left + task.cols, geometry.n),
            back,
        )
        with code.when(start.rows < stop.rows):
            first = rest * plan.outer_run
            for outer in code.range(first, minimum(first + plan.outer_run, plan.outer_items)):
                addresses = _outer_addresses(code, frame, plan, outer)
                _run_block(
                    code, frame._replace(addresses=addresses), plan, start, stop, outer, slice_
                )


def _outer_addresses(code: Builder, frame: Frame, plan: Schedule, outer: Index) -> Operands[Value]:
    addresses, rest = [code.variable(x) for x in frame.addresses], code.variable(outer)
    for position in code.range(0, plan.axis_count):
        place = code.params + records.size_of(plan) + position * records.size_of(Axis())
        size, steps = records.read(code, Axis(), place)
        for address, step in zip(addresses, steps, strict=True):
            address.value += rest.value % size * step
        rest.value //= size
    code.forget([*addresses, rest])
    return Operands.of(x.value for x in addresses)


def _pieces(code: Builder, start: Index, stop: Index, step: Index) -> Iterator[tuple[Index, Index]]:
    for position in code.range(start, stop, step):
        yield position, minimum(stop - position, step)


def _run_block(
    code: Builder,
    frame: Frame,
    plan: Schedule,
    start: Extent,
    stop: Extent,
    outer: Index,
    slice_: Value,
) -> None:
    geometry, partials, j, cols = plan.geometry, plan.partials, start.cols, stop.cols - start.cols

    def packed(
        packing: Packing, role: int, source: Value, rows: Index, cols: Index, weights: Value
    ) -> Value:
        target = code.scratch + packing.offset
        with code.when(packing.kernel.differs(0)):
            steps, weight_step = geometry.steps[role], geometry.steps.weights.row
            panels = geometry.k * STORED_PANEL_BYTES, packing.panel
            block = Block(source, target, weights, rows, cols, steps, weight_step, *panels)
            code.call(packing.kernel, 0, records.spill(code, block), 0)
        return select(packing.kernel.differs(0), target, source)

    for item, items in _pieces(code, start.items, stop.items, plan.call.items):

        def address(role: int, row: Index, col: Index, item: Index = item) -> Value:
            return _offset(frame.addresses[role], geometry.steps[role], item, row, col)

        for p, depth in _pieces(code, start.depth, stop.depth, plan.call.depth):
            weights = address(WEIGHTS, p, 0)
            b = packed(plan.b, B, address(B, p, j), depth, cols, weights)
            for i, rows in _pieces(code, start.rows, stop.rows, plan.call.rows):
                a = packed(
                    plan.a, A, address(A, i, select(plan.is_sum > 0, j, p)), rows, depth, weights
                )
                c, bias, out = (address(role, i, j) for role in (C, BIAS, OUT))
                is_shared = partials.storage.equals(Storage.SHARED)
                shared = frame.shared + slice_ * partials.slice_bytes
                shared = _offset(shared, partials.steps, outer * geometry.count + item, i, j)
                private = _offset(
                    code.scratch + partials.offset, partials.steps, 0, i - start.rows, 0
                )
                box = Box(
                    Geometry(items, rows, cols, depth, geometry.steps),
                    resumes=select(p > slice_ * plan.task.depth, 1, 0),
                    finishes=select(is_shared | (p + depth < geometry.k), 0, 1),
                    partial=select(
                        is_shared,
                        shared,
                        select(partials.storage.equals(Storage.OUT), out, private),
                    ),
                    partial_steps=partials.steps,
                    panel=plan.b.panel,
                    diagonal=i - j,
                )
                moved = frame._replace(addresses=Operands(a, b, c, bias, weights, out))
                code.call(
                    plan.kernel, records.spill(code, moved), records.spill(code, box), code.scratch
                )


def _offset(address: Value, steps: Steps, item: Index, row: Index, col: Index) -> Value:
    moved: Value = address + steps.batch * item + steps.row * row + steps.col * col
    return moved
