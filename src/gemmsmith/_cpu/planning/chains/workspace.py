"""Places intermediate results in one block of memory, reusing the room of those that are spent."""

from ...jit.values import round_up
from ...machine.hardware import LINE


class Workspace:
    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # of the pieces in use, by their starts

    def take(self, size: int) -> int:
        """Returns the offset of the first gap that is large enough."""
        start, size = 0, round_up(max(size, 1), LINE)
        for taken, end in sorted(self._ends.items()):
            if start + size <= taken:
                break
            start = end
        self._ends[start] = start + size
        self.size = max(self.size, start + size)
        return start

    def give_back(self, offset: int) -> None:
        del self._ends[offset]
