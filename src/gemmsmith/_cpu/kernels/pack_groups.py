"""Packs the factors for an instruction that takes groups of neighbours along k."""

from collections.abc import Iterator
from typing import NamedTuple

from ..jit import records
from ..jit.builder import Builder
from ..jit.values import I32, Index, Value, select
from ..machine.families import Family
from .formats import Format, decode
from .groupings import Grouping
from .memory import Matrix, Span, spans
from .pack import PackArguments, column_of
from .transpose import rows_of

FLIP = 0x80


def _narrowed(family: Family, raw: Value, source: Format, grouping: Grouping) -> Value:
    number = decode(family, raw, source._replace(kind="i") if source.is_half else source)
    return number.to(grouping.element, signed=source.kind == "i")


class PackRowGroups(NamedTuple):
    """For a: plain rows of narrow elements, padded with zeros."""

    family: Family
    source: Format
    grouping: Grouping
    known: PackArguments

    def generate(self, code: Builder) -> None:
        block, grouping = records.read(code, self.known, code.params), self.grouping
        source = Matrix(
            code, self.family, self.source, block.source, block.steps.row, block.steps.col
        )
        lanes = self.family.vector_bytes // max(self.source.size, grouping.element.size)
        lanes = max(lanes if source.has_dense_rows else min(lanes, 16), grouping.size)
        for j, span in spans(code, block.cols, lanes):
            for i, raw in rows_of(source.at(0, j), block.rows, span, whole_lines=True):
                narrow = _narrowed(self.family, raw, self.source, grouping)
                if not span.is_whole:
                    narrow = select(span.mask(code, 1), narrow, 0)
                place = block.target + i * block.panel + j * grouping.element.size
                code.store(narrow ^ FLIP if grouping.flips_a else narrow, place)


class PackPanelGroups(NamedTuple):
    """For b. If a is flipped, a last row holds what each column's sums must start from."""

    family: Family
    source: Format
    grouping: Grouping
    known: PackArguments
    width: int
    stored_width: int

    def generate(self, code: Builder) -> None:
        block, grouping = records.read(code, self.known, code.params), self.grouping
        source = Matrix(
            code, self.family, self.source, block.source, block.steps.row, block.steps.col
        )
        lanes, row = self.family.vector_bytes // I32.size, self.width * I32.size
        for j, span in spans(code, block.cols, lanes):
            target = block.target + j // self.width * block.panel + j % self.width * I32.size
            offset = code.variable(code.constant(I32.by(lanes), 0))
            flip = code.constant(I32.by(lanes), FLIP * 0x01010101)
            for group, vector in self._groups(
                column_of(source, j, self.stored_width, block), block.rows, span
            ):
                code.store(vector, target + group * row)
                if grouping.flips_a:
                    offset.value = grouping.multiply_add(code, flip, vector, offset.value)
            if grouping.flips_a:
                code.store(
                    -offset.value,
                    target + (block.rows + (grouping.size - 1)) // grouping.size * row,
                )
            code.forget([offset])

    def _groups(self, strip: Matrix, rows: Index, span: Span) -> Iterator[tuple[Index, Value]]:
        code, size, source = strip.code, self.grouping.size, self.source
        whole = rows // size
        if strip.T.has_dense_rows and not strip.has_dense_rows and source.bits * size <= 64:
            # Neighbours are together already, so whole groups are transposed.
            grouped = strip._replace(format=Format("i", source.bits * size), row=size * source.size)
            for group, raw in rows_of(grouped, whole, span, whole_lines=True):
                narrow = _narrowed(self.family, raw.viewed_as(source.raw), source, self.grouping)
                yield group, narrow.viewed_as(I32)
        else:
            for group in code.range(0, whole):
                yield group, self._interleaved(strip.at(group * size), Span.whole(size), span)
        with code.when(rows % size > 0):
            yield whole, self._interleaved(strip.at(whole * size), Span(size, rows % size), span)

    def _interleaved(self, top: Matrix, down: Span, span: Span) -> Value:
        joined = top.code.constant(I32.by(span.lanes), 0)
        for i in range(down.lanes):
            narrow = _narrowed(
                self.family, top.at(down.clamp(i)).load(span), self.source, self.grouping
            )
            moved = narrow.to(I32, signed=False) << i * narrow.type.bits
            joined |= moved if down.is_whole else select(down.used > i, moved, 0)
        return joined
