"""Chooses an algorithm for a problem on a GPU, and turns it into launches."""

import functools
from collections.abc import Iterable, Iterator

from .._core.call import Array, Call, DType
from .._core.lowering import lower
from .._core.operands import OUT, SLOT_NAMES
from .._core.problem import Problem
from . import saved
from .algorithms import ALGORITHMS, nest
from .commands import Candidate, CommandList, DeviceRequest, bytes_of, like_out
from .compiler import has_kernels
from .passes import add_copy
from .program import LaunchSchedule, Placement, Program


def program_for(call: Call, placement: Placement) -> Program:
    library, request = placement.library, placement.request
    library.require_promotable(call.kind, call.arrays[:OUT], call.dtype)
    problem = lower(call)
    named = zip(SLOT_NAMES, call.arrays, strict=True)
    require_readable(call.kind, problem.dtype, named, request)
    new_result = None if call.arrays.out else library.allocator(problem.result)
    key = saved.problem_key(problem, request)
    request = saved.with_saved_choice(request, key)
    return Program(functools.partial(_ProblemSchedule, problem), request, new_result, key)


class _ProblemSchedule(LaunchSchedule):
    """Of one product or sum."""

    def __init__(self, problem: Problem, request: DeviceRequest) -> None:
        self._problem, self._chosen = problem, choose(problem, request)
        super().__init__(request, problem.result, _hazards(problem, self._chosen))

    @property
    def algorithm(self) -> str:
        return self._chosen.name

    @property
    def seconds(self) -> float:
        return self._chosen.seconds

    def algorithms(self) -> list[str]:
        return [x.name for x in candidates(self._problem, self.request)]

    def build(self, commands: CommandList) -> None:
        commands.notes.append(self._chosen.reason)
        self._chosen.build(commands)

    def build_apart(self, commands: CommandList) -> None:
        problem = self._problem
        layout = like_out(problem.dtype, problem)
        copy = commands.place(layout, bytes_of(layout, problem, problem.m, problem.n))
        choose(problem._replace(out=copy, overwritten=0), self.request).build(commands)
        add_copy(commands, problem, copy, problem.out)


def candidates(problem: Problem, request: DeviceRequest) -> Iterator[Candidate]:
    return filter(None, (algorithm.candidate(problem, request) for algorithm in ALGORITHMS))


def choose(problem: Problem, request: DeviceRequest) -> Candidate:
    """An algorithm that is asked for can stop applying, for instance when alpha is zero."""
    name = request.choice.algorithm
    found: list[Candidate] = []
    for algorithm in ALGORITHMS:
        is_hopeless = algorithm is nest and any(
            x.seconds < nest.lower_bound(problem) for x in found
        )
        if name == algorithm.NAME or not is_hopeless:
            found += filter(None, [algorithm.candidate(problem, request)])
    return min(found, key=lambda x: (x.name != name, x.seconds))


def require_readable(
    function: str, dtype: DType, named: Iterable[tuple[str, Array | None]], request: DeviceRequest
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
