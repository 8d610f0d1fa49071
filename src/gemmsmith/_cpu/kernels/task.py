"""How each kernel that produces results begins: with its frame, its box and its arithmetic."""

from collections.abc import Iterator

from ..._core.operands import Operands
from ..jit import records
from ..jit.builder import Builder
from ..jit.values import times
from ..machine.families import Family
from .abi import Box, Frame
from .arithmetic import Arithmetic
from .epilogue import Finisher, Results
from .formula import Formula, KeepBest
from .memory import Matrix
from .selection import Selector


class Task:
    def __init__(
        self, code: Builder, family: Family, formula: Formula, known: Box, is_wide: bool = False
    ) -> None:
        frame = records.read(code, Frame(), code.frame)
        self.box = records.read(code, known, code.params)
        self.math = Arithmetic(code, family, formula)
        finisher = Selector if isinstance(formula.epilogue.sink, KeepBest) else Finisher
        self.finisher = finisher(self.math, frame, self.box, is_wide)
        self.operands = self.math.matrices(frame, self.box.geometry)

    def items(self) -> Iterator[tuple[Operands[Matrix], Results]]:
        """Loops over the stack, and yields each item's operands and its results."""
        geometry = self.box.geometry
        for item in self.math.code.range(0, geometry.count):
            offsets = [times(item, steps.batch) for steps in geometry.steps]
            yield self.operands.map(Matrix.moved, offsets), self.finisher.results(item)
