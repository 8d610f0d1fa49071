"""Ways to hand a stack to cuBLASLt, which walks it by one stride for each operand."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .._core.problem import Operand

# Many of cuBLASLt's kernels put the stack on an axis of the grid, which ends here.
MAX_MATRICES = 65_535
_MAX_LOOPED = 1024  # a plan holds each launch


class Part(NamedTuple):
    """The matrices that one launch takes."""

    start: tuple[int, ...]  # the index of the first
    count: int  # type: ignore[assignment]

    def distance(self, operand: Operand) -> int:
        """In bytes, from the start of the whole stack."""
        return sum(i * step for i, step in zip(self.start, operand.batch, strict=True))


class Stacking(NamedTuple):
    """cuBLASLt walks some axes of a stack as one. Each index of the others is a launch."""

    batch: tuple[int, ...]
    walked: tuple[int, ...]

    def within(self, operand: Operand) -> tuple[Operand, tuple[int, ...]]:
        """The operand and the shape of its stack, with the walked axes alone."""
        steps = tuple(operand.batch[axis] for axis in self.walked)
        return operand._replace(batch=steps), self._shape

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self.batch[axis] for axis in self.walked)

    @property
    def counts(self) -> set[int]:
        """The numbers of matrices that its launches take."""
        count = math.prod(self._shape)
        return {min(count, MAX_MATRICES), count % MAX_MATRICES} - {0}

    @property
    def launches(self) -> int:
        count = math.prod(self._shape)
        return math.prod(self.batch) // count * -(-count // MAX_MATRICES)

    def parts(self) -> Iterator[Part]:
        count = math.prod(self._shape)
        looped = (range(1 if axis in self.walked else size) for axis, size in enumerate(self.batch))
        for index in map(list, itertools.product(*looped)):
            for first in range(0, count, MAX_MATRICES):
                if self.walked:  # they have one stride, so the last can count for all
                    index[self.walked[-1]] = first
                yield Part(tuple(index), min(MAX_MATRICES, count - first))


def stackings(batch: tuple[int, ...]) -> Iterator[Stacking]:
    """The whole stack at once, and then each axis alone, which may save copying an operand."""
    yield Stacking(batch, tuple(range(len(batch))))
    for axis, size in enumerate(batch):
        if 1 < math.prod(batch) // size <= _MAX_LOOPED:
            yield Stacking(batch, (axis,))
