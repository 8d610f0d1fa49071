"""Chooses an algorithm for a call on a GPU, and turns it into a program."""

import functools
from collections.abc import Iterator

from .._core.axes import overlaps_itself
from .._core.call import A_IS_B, Call
from .._core.lowering import lower
from .._core.operands import SLOT_NAMES
from .._core.problem import Problem
from .algorithms import cublaslt, dot, elementwise, geam
from .compiler import has_kernels
from .draft import Candidate, Draft, Request, bytes_of, like_out
from .libraries import Library
from .passes import add_copy
from .words import packed

# The first that applies and is preferred wins; failing that, the first that applies.
_ALGORITHMS = (geam, elementwise, dot, cublaslt)


class Schedule:
    """The launches of the chosen algorithm. Making them needs the device to be current.

    The C runtime runs `direct`, or `apart` if one of the `hazards` overlaps `out`.
    """

    def __init__(self, problem: Problem, request: Request, algorithm: str | None) -> None:
        self._problem, self.request, self._algorithm = problem, request, algorithm
        self.chosen = _choose(problem, request, algorithm)
        self.hazards = _hazards(problem, self.chosen)

    @functools.cached_property
    def direct(self) -> Draft:
        result = self._problem.result
        if 0 not in result.shape and overlaps_itself(result):
            return self.apart
        draft = Draft(self.request)
        self.chosen.build(draft)
        return draft

    @functools.cached_property
    def apart(self) -> Draft:
        """For an `out` that overlaps an input or itself: compute in scratch, then copy."""
        problem, draft = self._problem, Draft(self.request)
        layout = like_out(problem.dtype, problem)
        copy = draft.place(layout, bytes_of(layout, problem, problem.m, problem.n))
        aliases = problem.aliases & A_IS_B  # no input starts where the copy does
        _choose(problem._replace(out=copy, aliases=aliases), self.request, self._algorithm).build(
            draft
        )
        add_copy(draft, problem, copy, problem.out)
        draft.notes.append("The result is computed in scratch memory and then copied to out.")
        return draft


class Program:
    """What the plan cache holds for a call on a GPU.

    The C runtime reads `switch`, `new_result` and `schedule`, and calls `recover`.
    """

    def __init__(
        self, call: Call, library: Library, request: Request, algorithm: str | None = None
    ) -> None:
        library.require_promotable(call)
        self.call, self.device, self._algorithm = call, request.device, algorithm
        self._problem = problem = lower(call)
        _require_readable(call, problem, request)
        self.switch = packed(self.device.switch)
        self.new_result = None if call.arrays.out else library.allocator(problem.result)
        with self.device.current():
            self.schedule = self._first = Schedule(problem, request, algorithm)

    def algorithms(self) -> list[str]:
        return [x.name for x in _candidates(self._problem, self.schedule.request)]

    def recover(self, schedule: Schedule, draft: Draft, index: int, status: int) -> None:
        """Takes the library call that failed. Raises, or plans anew so that all can be run again.

        Running again is safe, because no input is overwritten before a call that may be refused.
        """
        step, request = draft.steps[index], schedule.request
        if status in step.refusals:
            request = request._replace(refused=request.refused | {step.choice})
            other = Schedule(self._problem, request, self._algorithm)
            if self._algorithm is None or other.chosen.name == schedule.chosen.name:
                self.schedule = other
                return
        # The fault may lie with the stream or the device, so the best choice gets another chance.
        self.schedule = self._first
        step.fail(status)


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


def _hazards(problem: Problem, chosen: Candidate) -> int:
    """A bit for the slot of each input that must lie apart from `out`."""
    readers = ((role, problem.operands[role]) for role in chosen.late_readers)
    slots = {
        x.slot for role, x in readers if x and not (role in chosen.in_place and problem.is_out(x))
    }
    return sum(1 << slot for slot in slots)
