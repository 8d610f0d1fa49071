"""Chooses an algorithm for a call on a GPU, and turns it into a program."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from .._core.axes import overlaps_itself
from .._core.call import Call
from .._core.lowering import lower
from .._core.operands import OUT, SLOT_NAMES
from .._core.problem import Problem
from .algorithms import cublaslt, dot, elementwise, geam
from .compiler import has_kernels
from .draft import Candidate, Draft, Request, like_out
from .launches import add_copy

# The first that applies and is preferred wins; failing that, the first that applies.
_ALGORITHMS = (geam, elementwise, dot, cublaslt)


class Hazard(NamedTuple):
    """An input overlaps `out` if its address, less out's, is strictly between these bounds."""

    slot: int
    low: int
    high: int


class Program:
    """The launches for one call. Making one needs its device to be current."""

    def __init__(self, call: Call, request: Request, algorithm: str | None = None) -> None:
        self.call, self._request, self._algorithm = call, request, algorithm
        self._problem = problem = lower(call)
        _require_readable(call, problem, request)
        self.result = problem.result
        self.chosen = _choose(problem, request, algorithm)
        self.hazards = _hazards(call, problem, self.chosen)
        out = call.arrays[OUT]
        self._is_tangled = bool(out and 0 not in out.shape and overlaps_itself(out))

    def algorithms(self) -> list[str]:
        return [x.name for x in _candidates(self._problem, self._request)]

    @functools.cached_property
    def direct(self) -> Draft:
        if self._is_tangled:
            return self.apart
        draft = Draft(self._request.device)
        self.chosen.build(draft)
        return draft

    @functools.cached_property
    def apart(self) -> Draft:
        """For an `out` that overlaps an input or itself: compute in scratch, then copy."""
        problem, draft = self._problem, Draft(self._request.device)
        copy = draft.place(like_out(problem.dtype, problem), problem, problem.m, problem.n)
        _choose(problem._replace(out=copy), self._request, self._algorithm).build(draft)
        add_copy(draft, problem, copy, problem.out)
        draft.notes.append("The result is computed in scratch memory and then copied to out.")
        return draft


def _candidates(problem: Problem, request: Request) -> Iterator[Candidate]:
    return filter(None, (algorithm.candidate(problem, request) for algorithm in _ALGORITHMS))


def _choose(problem: Problem, request: Request, name: str | None) -> Candidate:
    """A forced algorithm can stop applying, for instance when a call makes alpha zero."""
    passed = []
    for candidate in _candidates(problem, request):
        if candidate.name == name or (candidate.is_preferred and name is None):
            return candidate
        passed.append(candidate)
    return max(passed, key=lambda candidate: candidate.is_preferred)


def _require_readable(call: Call, problem: Problem, request: Request) -> None:
    if not has_kernels(problem.dtype):
        raise TypeError(f"{call.function}: a GPU cannot compute in {problem.dtype}")
    for name, array, alignment in zip(SLOT_NAMES, call.arrays, request.alignments, strict=True):
        if not array:
            continue
        if not has_kernels(array.dtype):
            raise TypeError(f"{call.function}: {name} has dtype {array.dtype}, which a GPU lacks")
        size = array.dtype.itemsize
        if 0 not in array.shape and any(x % size for x in (alignment, *array.strides)):
            raise ValueError(
                f"{call.function}: the address and strides of {name} must be multiples of "
                f"{size} bytes on a GPU"
            )


def _hazards(call: Call, problem: Problem, chosen: Candidate) -> tuple[Hazard, ...]:
    out = call.arrays[OUT]
    if not out or 0 in out.shape:
        return ()
    readers = ((role, problem.operands[role]) for role in chosen.late_readers)
    slots = {
        x.slot for role, x in readers if x and not (role in chosen.in_place and problem.is_out(x))
    }
    out_low, out_high = out.span
    spans = ((slot, *array.span) for slot in sorted(slots) if (array := call.arrays[slot]))
    return tuple(Hazard(slot, out_low - high, out_high - low) for slot, low, high in spans)
