"""What an algorithm offers the planner, and how that becomes a program for the C runtime."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _runtime
from .._call import OUT
from .._problem import Problem
from .families import Family
from .hardware import LINE
from .jit.compiler import Kernel, address_of
from .jit.records import words_of
from .jit.values import round_up

# Dropping and retaking the GIL costs about 100 ns alone, and up to 5 ms if another thread wants it.
_TINY_CYCLES = 20_000


class Request(NamedTuple):
    family: Family
    threads: int
    is_small: bool  # its first calls share their class's program, so it must keep that one's bits
    is_hot: bool  # worth compiling sizes in
    is_for_class: bool = False  # this is the request for that shared program
    is_exploring: bool = False  # offer other tiles and block sizes too, for tuning


class Candidate(NamedTuple):
    """One way to run a problem. Nothing is compiled until `build` is called."""

    name: str
    cycles: float  # an estimate for one thread, so the choice cannot follow the thread count
    build: Callable[[], _runtime.Program]
    explain: Callable[[], list[str]]
    variant: str = ""  # tells an algorithm's candidates apart when exploring; "" is its default


class Step(NamedTuple):
    kernel: Kernel
    tasks: int
    params: tuple[Any, ...]  # a record of whole numbers


def assemble(
    problem: Problem,
    steps: Sequence[Step],
    cycles: float,
    *,
    closing_steps: int = 0,
    rounds: int = 1,
    threads: int = 1,
    private_bytes: int = 0,
    shared_bytes: int = 0,
    in_place: Sequence[int] = (),
    serves_class: bool = False,
    calls_until_hot: int = 0,
    fallback: Callable[[tuple[Any, ...], Any], Any] | None = None,
) -> _runtime.Program:
    """`in_place` lists the roles whose operand lies in `out`, in a way that the steps allow."""
    result = problem.result
    words = [*result.shape, *result.strides]
    entries = []
    for step in steps:
        entries.append((address_of(step.kernel), step.tasks, len(words)))
        words += words_of(step.params)

    readers = [(role, x) for role, x in enumerate(problem.operands[:OUT]) if x]
    unsafe = {x.slot for role, x in readers if role not in in_place}
    moving = [step for size, step in zip(result.shape, result.strides, strict=True) if size > 1]
    return _runtime.Program(
        dtype=result.dtype,
        ndim=len(result.shape),
        words=tuple(words),
        steps=tuple(entries),
        closing_steps=closing_steps,
        rounds=rounds,
        threads=threads,
        private_bytes=round_up(private_bytes, LINE),
        shared_bytes=round_up(shared_bytes, LINE),
        sources=tuple(x.slot if x else role for role, x in enumerate(problem.operands)),
        in_place=sum(1 << slot for slot in range(OUT) if slot not in unsafe),
        is_tiny=cycles < _TINY_CYCLES and threads == 1,
        is_transposed=problem.is_transposed,
        is_permuted=moving != sorted(moving, reverse=True),
        serves_class=serves_class,
        calls_until_hot=calls_until_hot,
        fallback=fallback,
    )


def handed_to(
    fallback: Callable[[tuple[Any, ...], Any], Any], problem: Problem, name: str, reason: str
) -> Candidate:
    """A call that a Python function finishes."""
    return Candidate(name, 1, lambda: assemble(problem, (), 0, fallback=fallback), lambda: [reason])
