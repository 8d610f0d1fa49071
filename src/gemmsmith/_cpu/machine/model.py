"""The planner's picture of a CPU."""

from typing import NamedTuple

from . import hardware
from .families import Family
from .tuned import Tuned, tuned_for


class Machine(NamedTuple):
    """All that the planner knows about the hardware, so that it can plan for any."""

    family: Family
    architecture: str
    features: frozenset[str]  # by NumPy's names
    caches: hardware.Caches
    tuned: Tuned

    def spacing(self, stride: int) -> int:
        """The distance in L1 between rows that are this far apart in memory.

        The larger it is, the fewer sets the rows fall into, and the sooner they evict each other.
        """
        stride, way = abs(stride), self.tuned.memory.way_bytes
        is_nearly_whole_ways = stride > way // 2 and (stride + 8) % way <= 16
        return way if is_nearly_whole_ways else stride & -stride

    def shares_sets(self, stride: int, ways: float = 1) -> bool:
        """Whether rows this far apart are a whole way apart in L1, or that part of one."""
        return self.spacing(stride) >= ways * self.tuned.memory.way_bytes


def this_machine(family: Family) -> Machine:
    caches = hardware.caches()
    tuned = tuned_for(family.name, hardware.is_amd(), caches.l1)
    return Machine(family, hardware.architecture(), hardware.features(), caches, tuned)
