"""Fills in the upper triangle of a symmetric or Hermitian result from the lower one."""

from typing import NamedTuple

from ..jit import records
from ..jit.builder import Builder
from ..jit.values import Index, Value, maximum, minimum, times
from ..machine.families import Family
from .abi import Box, Frame
from .arithmetic import conjugate
from .formats import Format, decode, encode
from .memory import Matrix, Span, spans
from .transpose import rows_of


class Mirror(NamedTuple):
    """Reads the part of its box that lies below the diagonal, and writes that part's image."""

    family: Family
    format: Format
    known: Box
    lanes: int
    conjugates: bool
    has_real_diagonal: bool

    def generate(self, code: Builder) -> None:
        frame, box = (
            records.read(code, Frame(), code.frame),
            records.read(code, self.known, code.params),
        )
        m, n, steps = box.geometry.m, box.geometry.n, box.geometry.steps.out
        for item in code.range(0, box.geometry.count):
            lower = Matrix(
                code, self.family, self.format, frame.addresses.out, steps.row, steps.col
            )
            lower = lower.moved(times(item, steps.batch))
            upper = lower.at(0 - box.diagonal, box.diagonal)
            for i, span in spans(code, m, self.lanes):
                # The image's columns i and on; its rows before `clear` miss the diagonal.
                clear = maximum(0, minimum(n, i + box.diagonal))
                for j, raw in rows_of(lower.T.at(0, i), clear, span, whole_lines=True):
                    upper.at(j, i).store(self._image(raw), span)
                for row in code.range(i, i + span.used):
                    self._by_elements(lower.at(row), upper.T.at(row), clear, row + box.diagonal, n)

    def _by_elements(
        self, row: Matrix, image: Matrix, start: Index, diagonal: Index, n: Index
    ) -> None:
        code, one = row.code, Span.whole(1)
        for j in code.range(start, minimum(n, diagonal)):
            image.at(0, j).store(self._image(row.at(0, j).load(one)), one)
        if self.has_real_diagonal:
            part = self.format.with_parts(1)
            with code.when((diagonal >= 0) & (diagonal < n)):
                code.store(code.constant(part.raw, 0), row.at(0, diagonal).address + part.size)

    def _image(self, raw: Value) -> Value:
        if not self.conjugates:
            return raw
        number = conjugate(decode(self.family, raw, self.format))
        return encode(self.family, number, self.format, self.format)
