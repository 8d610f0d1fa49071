"""Chooses an algorithm for a problem on a GPU, and turns it into launches."""

import functools
from collections.abc import Iterable, Iterator

from .._core.call import A_IS_B, Array, Call, DType
from .._core.lowering import lower
from .._core.operands import OUT, SLOT_NAMES
from .._core.problem import Problem
from .algorithms import cublaslt, dot, elementwise, geam
from .compiler import has_kernels
from .draft import Candidate, Draft, Request, bytes_of, like_out
from .passes import add_copy
from .program import Placement, Program, Schedule

# The first that applies and is preferred wins; failing that, the first that applies.
_ALGORITHMS = (geam, elementwise, dot, cublaslt)


def program_for(call: Call, placement: Placement, algorithm: str | None = None) -> Program:
    library, request = placement.library, placement.request
    library.require_promotable(call.function, call.arrays[:OUT], call.dtype)
    problem = lower(call)
    named = zip(SLOT_NAMES, call.arrays, strict=True)
    require_readable(str(call.function), problem.dtype, named, request)
    new_result = None if call.arrays.out else library.allocator(problem.result)
    return Program(functools.partial(_Single, problem), request, algorithm, new_result)


class _Single(Schedule):
    """Of one product or sum."""

    def __init__(self, problem: Problem, request: Request, forced: str | None) -> None:
        self._problem, self._chosen = problem, choose(problem, request, forced)
        super().__init__(request, forced, problem.result, _hazards(problem, self._chosen))

    @property
    def algorithm(self) -> str:
        return self._chosen.name

    def algorithms(self) -> list[str]:
        return [x.name for x in candidates(self._problem, self.request)]

    def build(self, draft: Draft) -> None:
        draft.notes.append(self._chosen.reason)
        self._chosen.build(draft)

    def build_apart(self, draft: Draft) -> None:
        problem = self._problem
        layout = like_out(problem.dtype, problem)
        copy = draft.place(layout, bytes_of(layout, problem, problem.m, problem.n))
        aliases = problem.aliases & A_IS_B  # no input starts where the copy does
        choose(problem._replace(out=copy, aliases=aliases), self.request, self.forced).build(draft)
        add_copy(draft, problem, copy, problem.out)


def candidates(problem: Problem, request: Request) -> Iterator[Candidate]:
    return filter(None, (algorithm.candidate(problem, request) for algorithm in _ALGORITHMS))


def choose(problem: Problem, request: Request, name: str | None) -> Candidate:
    """A forced algorithm can stop applying, for instance when a call makes alpha zero."""
    passed = []
    for candidate in candidates(problem, request):
        if candidate.name == name or (candidate.is_preferred and name is None):
            return candidate
        passed.append(candidate)
    return max(passed, key=lambda candidate: candidate.is_preferred)


def require_readable(
    function: str, dtype: DType, named: Iterable[tuple[str, Array | None]], request: Request
) -> None:
    if not has_kernels(dtype):
        raise TypeError(f"{function}: a GPU cannot compute in {dtype}")
    for (name, array), alignment in zip(named, request.alignments, strict=True):
        if not array:
            continue
        if not has_kernels(array.dtype):
            raise TypeError(f"{function}: {name} has dtype {array.dtype}, which a GPU lacks")
        size = array.dtype.itemsize
        if 0 not in array.shape and any(x % size for x in (alignment, *array.strides)):
            raise ValueError(
                f"{function}: the address and strides of {name} must be multiples of "
                f"{size} bytes on a GPU"
            )


def _hazards(problem: Problem, chosen: Candidate) -> int:
    """A bit for the slot of each input that must lie apart from `out`."""
    readers = ((role, problem.operands[role]) for role in chosen.late_readers)
    slots = {
        x.slot for role, x in readers if x and not (role in chosen.in_place and problem.is_out(x))
    }
    return sum(1 << slot for slot in slots)
