"""The loops around every kernel: finds a task's block, packs its factors and calls the kernel.

It knows no dtype and no size, so one compiled copy serves every product of plain matrices. Bools
have a second, which stops early.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from ..._core.operands import BIAS, OUT, WEIGHTS, A, B, C, Operands
from ..jit import records
from ..jit.builder import Builder
from ..jit.records import AT_RUN_TIME
from ..jit.values import I64, Index, Value, maximum, minimum, select
from ..machine.families import Family
from .abi import Box, Frame, Geometry, Steps
from .offsets import GroupAxis, Table
from .pack import PackArguments
from .settling import FalseFinder


class PartialsPlace(IntEnum):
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
    """A factor's copy lies in the thread's scratch, or in shared scratch if it has a `block`."""

    kernel: Any = AT_RUN_TIME  # 0: there is no copy, or an earlier step has made it
    offset: Any = AT_RUN_TIME
    panel: Any = AT_RUN_TIME  # bytes
    width: Any = AT_RUN_TIME  # rows of a, or columns of b, in a panel
    block: Any = AT_RUN_TIME  # bytes from the panels of one block of k to those of the next


class Partials(NamedTuple):
    storage: Any = AT_RUN_TIME
    offset: Any = AT_RUN_TIME
    steps: Steps = Steps()
    slice_bytes: Any = AT_RUN_TIME


class OuterAxis(NamedTuple):
    """An axis of the stack that the driver loops over, outside the one in the Geometry."""

    size: Any = AT_RUN_TIME
    steps: Operands[Any] = Operands.filled(AT_RUN_TIME)


class Schedule(NamedTuple):
    geometry: Geometry = Geometry()
    kernel: Any = AT_RUN_TIME  # 0 for a step that only packs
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
    axis_count: Any = AT_RUN_TIME  # that many OuterAxis records follow


class TableSpec(NamedTuple):
    """A group of axes. Its record is its table's place in scratch, and then its axes."""

    role: int
    direction: str  # the field of Steps that the table replaces
    axis_count: int


Tables = dict[tuple[int, str], Table]


class Driver(NamedTuple):
    """Its parameters are a Schedule, a record for each table, and then the outer batch axes."""

    family: Family
    is_sum: bool = False  # a and the weights have the shape of the result
    tables: tuple[TableSpec, ...] = ()
    settles: bool = False  # the sums are of bools, so a task is over once they are all true

    def generate(self, code: Builder) -> None:
        frame, plan = (
            records.read(code, Frame(), code.frame),
            records.read(code, Schedule(), code.params),
        )
        tables, axes = self._tables(code, code.params + records.size_of(plan))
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
                addresses = _outer_addresses(code, frame, plan, axes, outer)
                block = _Block(code, frame._replace(addresses=addresses), plan, tables, self.is_sum)
                block.run(start, stop, outer, slice_, self.settles)

    def _tables(self, code: Builder, record: Value) -> tuple[Tables, Value]:
        """And the address that follows their records."""
        tables = {}
        for role, direction, axis_count in self.tables:
            address, axes = code.scratch + code.load(I64, record), []
            record += I64.size
            for _ in range(axis_count):
                axes.append(records.read(code, GroupAxis(), record))
                record += records.size_of(GroupAxis())
            tables[role, direction] = Table(code, address, axes)
        return tables, record


def _outer_addresses(
    code: Builder, frame: Frame, plan: Schedule, axes: Value, outer: Index
) -> Operands[Value]:
    addresses, rest = [code.variable(x) for x in frame.addresses], code.variable(outer)
    for position in code.range(0, plan.axis_count):
        place = axes + position * records.size_of(OuterAxis())
        size, steps = records.read(code, OuterAxis(), place)
        for address, step in zip(addresses, steps, strict=True):
            address.value += rest.value % size * step
        rest.value //= size
    code.forget([*addresses, rest])
    return Operands.of(x.value for x in addresses)


def _pieces(code: Builder, start: Index, stop: Index, step: Index) -> Iterator[tuple[Index, Index]]:
    for position in code.range(start, stop, step):
        yield position, minimum(stop - position, step)


_Range = tuple[Index, Index]  # the first row or column, and how many


class _Block:
    """Generates the loops over one task's block, at one place along the outer batch axes."""

    def __init__(
        self, code: Builder, frame: Frame, plan: Schedule, tables: Tables, is_sum: bool
    ) -> None:
        self.code, self.frame, self.plan, self.tables = code, frame, plan, tables
        self.is_sum = is_sum
        self.steps = plan.geometry.steps  # as the kernels get them
        for (role, direction), table in tables.items():
            own = self.steps[role]._replace(**{direction: table.address})
            self.steps = self.steps.replaced(role, own)

    def run(self, start: Extent, stop: Extent, outer: Index, slice_: Value, settles: bool) -> None:
        code, plan, geometry, partials = (
            self.code,
            self.plan,
            self.plan.geometry,
            self.plan.partials,
        )
        j, cols = across = start.cols, stop.cols - start.cols
        for item, items in _pieces(code, start.items, stop.items, plan.call.items):
            along_k = start.depth, stop.depth, plan.call.depth
            if settles:
                scan = self._scan(start, stop, outer, slice_, item)
                blocks = scan.blocks(*along_k, slice_ * plan.task.depth)
            else:
                blocks = _pieces(code, *along_k)
            for p, depth in blocks:
                into_round = slice_ * plan.round_depth + p - start.depth
                b, weights = (
                    self._address(B, item, (p, depth), across),
                    self.frame.addresses.weights,
                )
                if not self.is_sum:
                    weights = self._address(WEIGHTS, item, (p, depth), across)
                    copy = self._place_of_copy(plan.b, into_round, j)
                    b = self._packed(plan.b, B, b, copy, depth, cols, weights)
                for i, rows in _pieces(code, start.rows, stop.rows, plan.call.rows):
                    down = i, rows
                    if self.is_sum:
                        a, weights = (self._address(x, item, down, across) for x in (A, WEIGHTS))
                    else:
                        a = self._address(A, item, down, (p, depth))
                        copy = self._place_of_copy(plan.a, into_round, i)
                        a = self._packed(plan.a, A, a, copy, rows, depth, weights)
                    c, bias, out = (
                        self._address(role, item, down, across) for role in (C, BIAS, OUT)
                    )
                    is_shared = partials.storage.equals(PartialsPlace.SHARED)
                    box = Box(
                        Geometry(items, rows, cols, depth, self.steps),
                        resumes=select(p > slice_ * plan.task.depth, 1, 0),
                        finishes=select(is_shared | (p + depth < geometry.k), 0, 1),
                        partial=self._partial(start, outer, slice_, item, i, out),
                        partial_steps=partials.steps,
                        panel=plan.b.panel,
                        diagonal=i - j,
                    )
                    frame = self.frame._replace(addresses=Operands(a, b, c, bias, weights, out))
                    spilled = records.spill(code, frame), records.spill(code, box)
                    with code.when(plan.kernel.differs(0)):
                        code.call(plan.kernel, *spilled, code.scratch)

    def _partial(
        self, start: Extent, outer: Index, slice_: Value, item: Index, i: Index, out: Value
    ) -> Value:
        """Where the task's partial sums of row i wait. `out` is that row's place in the result."""
        partials, count = self.plan.partials, self.plan.geometry.count
        shared = self.frame.shared + slice_ * partials.slice_bytes
        shared = _offset(shared, partials.steps, outer * count + item, i, start.cols)
        private = _offset(self.code.scratch + partials.offset, partials.steps, 0, i - start.rows, 0)
        unshared = select(partials.storage.equals(PartialsPlace.OUT), out, private)
        return select(partials.storage.equals(PartialsPlace.SHARED), shared, unshared)

    def _scan(
        self, start: Extent, stop: Extent, outer: Index, slice_: Value, item: Index
    ) -> FalseFinder:
        def row_at(i: Index) -> tuple[Value, Index]:
            steps = self.plan.geometry.steps.out  # partial sums never wait in a group of axes
            out = _offset(self.frame.addresses.out, steps, item, i, start.cols)
            right = select(self.plan.is_lower > 0, minimum(stop.cols, i + 1), stop.cols)
            return self._partial(start, outer, slice_, item, i, out), right - start.cols

        return FalseFinder(self.code, (start.rows, stop.rows), row_at)

    def _address(self, role: int, item: Index, rows: _Range, cols: _Range) -> Value:
        """Of the first element of that part of an operand. Its tables then cover the part."""
        steps = self.plan.geometry.steps[role]
        address: Value = self.frame.addresses[role] + steps.batch * item
        for direction, stride, (first, count) in (
            ("row", steps.row, rows),
            ("col", steps.col, cols),
        ):
            table = self.tables.get((role, direction))
            address += table.cover(first, count) if table else stride * first
        return address

    def _place_of_copy(self, packing: Packing, into_round: Index, line: Index) -> Value:
        """For a row of a or a column of b. The slices' terms of a round follow one another."""
        code = self.code
        place = code.variable(code.scratch)
        with code.when(packing.block.differs(0)):
            block, panel = into_round // self.plan.call.depth, line // packing.width
            place.value = self.frame.shared + block * packing.block + panel * packing.panel
        address: Value = place.value + packing.offset
        code.forget([place])
        return address

    def _packed(
        self,
        packing: Packing,
        role: int,
        source: Value,
        target: Value,
        rows: Index,
        cols: Index,
        weights: Value,
    ) -> Value:
        code = self.code
        with code.when(packing.kernel.differs(0)):
            steps, weight_step = self.steps[role], self.steps.weights.row
            panels = self.plan.geometry.steps[role].col, packing.panel
            block = PackArguments(source, target, weights, rows, cols, steps, weight_step, *panels)
            code.call(packing.kernel, 0, records.spill(code, block), 0)
        return select((packing.kernel | packing.block).differs(0), target, source)


def _offset(address: Value, steps: Steps, item: Index, row: Index, col: Index) -> Value:
    moved: Value = address + steps.batch * item + steps.row * row + steps.col * col
    return moved
