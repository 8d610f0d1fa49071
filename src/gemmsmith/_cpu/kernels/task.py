"""How each kernel that produces results begins: with its frame, its box and its arithmetic."""

from collections.abc import Iterator

from ..families import Family
from ..jit import records
from ..jit.builder import Builder
from ..jit.values import times
from .abi import Box, Frame
from .arithmetic import Arithmetic
from .epilogue import Epilogue, Results
from .formula import Formula
from .memory import Matrix


class Task:
    def __init__(
        self, code: Builder, family: Family, formula: Formula, known: Box, is_wide: bool = False
    ) -> None:
        frame = records.read(code, Frame(), code.frame)
        self.box = records.read(code, known, code.params)
        self.math = Arithmetic(code, family, formula)
        self.epilogue = Epilogue(self.math, frame, self.box, is_wide)
        self.operands = self.math.matrices(frame, self.box.geometry)

    def items(self) -> Iterator[tuple[list[Matrix], Results]]:
        """Loops over the stack, and yields each item's operands, by role, and its results."""
        geometry = self.box.geometry
        for item in self.math.code.range(0, geometry.count):
            pairs = zip(self.operands, geometry.steps, strict=True)
            moved = [x.moved(times(item, steps.batch)) for x, steps in pairs]
            yield moved, self.epilogue.results(item)
