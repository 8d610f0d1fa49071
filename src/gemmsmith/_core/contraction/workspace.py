"""Places intermediate results in one block of memory, reusing the room of those that are spent."""

from collections.abc import Iterable

from .pairs import Node


class Workspace:
    def __init__(self, alignment: int) -> None:
        self.size, self._alignment = 0, alignment
        # Starts, ends and owners, in order. It is never changed in place, so copies may share it.
        self._in_use: list[tuple[int, int, Node | None]] = []

    def take(self, size: int, owner: Node | None) -> int:
        """Returns the offset of the first gap that is large enough.

        The room holds the result of `owner`. With None, it lasts for one node's steps.
        """
        start, size = 0, -(-max(size, 1) // self._alignment) * self._alignment
        for taken, end, _ in self._in_use:
            if start + size <= taken:
                break
            start = end
        self._in_use = sorted([*self._in_use, (start, start + size, owner)])
        self.size = max(self.size, start + size)
        return start

    def release(self, owners: Iterable[Node | None]) -> None:
        for owner in owners:
            self._in_use = [x for x in self._in_use if x[2] is not owner]
