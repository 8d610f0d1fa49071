"""Ranks the ways to run one step of a contraction: each arrangement, by each algorithm."""

from collections.abc import Iterator
from typing import NamedTuple

from .. import planner
from ..request import Candidate, Request
from .arrangements import Arrangement, Link, arrangements, reordering
from .locality import stall_cycles

_MIN_GAIN = 0.97  # an estimate must be this much better to beat a plainer arrangement


class FactorCopy(NamedTuple):
    slot: int
    size: int  # in bytes
    candidate: Candidate


class StepOption(NamedTuple):
    arrangement: Arrangement
    candidate: Candidate
    extra_cycles: float  # beyond the candidate's own
    copy: FactorCopy | None = None  # runs first, and the candidate reads its result

    @property
    def rank(self) -> float:
        return self.candidate.rank + self.extra_cycles


def options_for(link: Link, request: Request) -> list[StepOption]:
    """The best one first."""
    options = [*_in_place(link, request), *_after_a_copy(link, request)]
    best = options[0]
    for option in options:
        if option.rank < _MIN_GAIN * best.rank:
            best = option
    return [best, *sorted((x for x in options if x is not best), key=lambda x: x.rank)]


def _in_place(link: Link, request: Request) -> Iterator[StepOption]:
    for arrangement in arrangements(link):
        candidates = planner.candidates(arrangement.problem, request)
        stalls = stall_cycles(request.machine, arrangement.problem, candidates)
        for candidate, cycles in zip(candidates, stalls, strict=True):
            yield StepOption(arrangement, candidate, cycles)


def _after_a_copy(link: Link, request: Request) -> Iterator[StepOption]:
    if request.saves_memory or not (found := reordering(link)):
        return
    copy = FactorCopy(found.slot, found.size, next(_in_place(found.copying, request)).candidate)
    cycles = copy.candidate.cycles + request.machine.tuned.threads.task_overhead
    for arrangement, candidate, stalls, _ in _in_place(found.product, request):
        name = f"{arrangement.name}; one factor is first reordered like the other"
        yield StepOption(arrangement._replace(name=name), candidate, stalls + cycles, copy)
