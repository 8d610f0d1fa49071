"""Copies a block of a factor into scratch, dense and in the accumulator's type."""

from typing import NamedTuple

from ..jit import records
from ..jit.builder import Builder
from ..jit.values import Index, Value, minimum
from ..machine.families import Family
from ..machine.tuned import KERNELS
from .abi import Steps
from .arithmetic import Arithmetic
from .formula import Formula
from .memory import Matrix, Span, spans
from .offsets import Stride
from .transpose import rows_of


class PackArguments(NamedTuple):
    """What a packing kernel is given."""

    source: Value
    target: Value
    weights: Value
    rows: Index
    cols: Index
    steps: Steps
    weight_step: Stride
    stored_column: Index  # bytes that each column takes in the source's panels
    panel: Index  # bytes between the target's panels, or between its rows if it has none


def column_of(source: Matrix, j: Index, stored_width: int, block: PackArguments) -> Matrix:
    if not stored_width:
        return source.at(0, j)
    within = j % stored_width
    return source.moved((j - within) * block.stored_column).at(0, within)


def copy_strip(
    math: Arithmetic,
    source: Matrix,
    weights: Matrix,
    target: Matrix,
    rows: Index,
    span: Span,
    *,
    whole_lines: bool = False,
) -> None:
    """One vector's width of every row. The target is written in whole vectors."""
    for i, raw in rows_of(source, rows, span, whole_lines=whole_lines):
        target.at(i).store(converted(math, raw, source, weights.at(i)), Span.whole(span.lanes))


def converted(math: Arithmetic, raw: Value, source: Matrix, weight: Matrix) -> Value:
    number = math.number(raw, source.format)
    if math.formula.operands.weights:
        return math.weighted(number, math.load(weight, Span.whole(1)))
    return number


class Pack(NamedTuple):
    """Packs the formula's b: into panels `width` elements wide, or with 0 into plain rows."""

    family: Family
    formula: Formula
    known: PackArguments
    lanes: int
    width: int
    stored_width: int  # of the source's own panels, if gs.pack made it

    def generate(self, code: Builder) -> None:
        block = records.read(code, self.known, code.params)
        math, b = Arithmetic(code, self.family, self.formula), self.formula.factors[1]
        packed, weight = self.formula.packed_b, (self.formula.operands.weights or b).format
        source = Matrix(code, self.family, b.format, block.source, block.steps.row, block.steps.col)
        weights = Matrix(code, self.family, weight, block.weights, block.weight_step, 0)
        row = self.width * packed.size or block.panel
        start = Matrix(code, self.family, packed, block.target, row, packed.size)

        def target(j: Index) -> Matrix:
            if not self.width:
                return start.at(0, j)
            return start.moved(j // self.width * block.panel).at(0, j % self.width)

        if source.is_by_columns(max(self.lanes, 2)):
            for j, span in spans(code, block.cols, self.lanes):
                copy_strip(
                    math, source.at(0, j), weights, target(j), block.rows, span, whole_lines=True
                )
            return
        for top in code.range(0, block.rows, KERNELS.packed_rows_at_once):
            rows = minimum(block.rows - top, KERNELS.packed_rows_at_once)
            for j, span in spans(code, block.cols, self.lanes):
                strip = column_of(source.at(top), j, self.stored_width, block)
                copy_strip(math, strip, weights.at(top), target(j).at(top), rows, span)
