"""The last step of a search: merges the slices' shortlists, and writes them out in order."""

from typing import NamedTuple

from ...jit import records
from ...jit.builder import Builder
from ...jit.records import AT_RUN_TIME
from ...jit.values import minimum
from ...machine.families import Family
from ..abi import Frame
from .layout import Search, shortlist_of
from .shortlist import Keeping


class Rank(NamedTuple):
    family: Family
    keeping: Keeping
    is_negated: bool  # a score is minus its cost

    def generate(self, code: Builder) -> None:
        frame = records.read(code, Frame(), code.frame)
        known = Search(k=1 if self.keeping.is_single else AT_RUN_TIME)
        search = records.read(code, known, code.params)
        top = code.index * search.tasks.rows
        for row in code.range(top, minimum(top + search.tasks.rows, search.m)):
            best = shortlist_of(code, self.keeping, search, frame, 0, row)
            for slice_ in code.range(1, search.tasks.slices):
                other = shortlist_of(code, self.keeping, search, frame, slice_, row)
                for place in code.range(0, search.k):
                    best.offer(other.load(place))
            best.finish(self.is_negated)
