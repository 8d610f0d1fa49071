"""Hands a program's steps to the C runtime."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import _runtime
from ..._core.call import Array
from ..._core.operands import OUT
from ..._core.problem import Problem
from ..jit.compiler import Kernel, address_of
from ..jit.records import words_of
from ..jit.values import round_up
from ..machine.hardware import LINE

# Dropping and retaking the GIL costs about 100 ns alone, and up to 5 ms if another thread wants it.
_TINY_CYCLES = 20_000

Fallback = Callable[[tuple[Any, ...], Any], Any]  # takes the arguments and the plan, if any


class Step(NamedTuple):
    kernel: Kernel
    tasks: int
    params: tuple[Any, ...]  # a record of whole numbers


class Work(NamedTuple):
    """The leading steps run `rounds` times over, and then the closing steps run once."""

    steps: Sequence[Step] = ()
    closing_steps: int = 0
    rounds: int = 1
    threads: int = 1
    private_bytes: int = 0  # of scratch, for each thread
    shared_bytes: int = 0
    in_place: Sequence[int] = ()  # roles whose operand lies in `out`, in a way that the steps allow
    cycles: float = 0


def assemble(
    problem: Problem,
    work: Work,
    *,
    serves_class: bool = False,
    calls_until_hot: int = 0,
    fallback: Fallback | None = None,
) -> _runtime.Program:
    readers = [(role, x) for role, x in enumerate(problem.operands) if x and role != OUT]
    unsafe = {x.slot for role, x in readers if role not in work.in_place}
    return _program(
        problem.result,
        work,
        sources=tuple(x.slot if x else role for role, x in enumerate(problem.operands)),
        in_place=sum(1 << slot for slot in range(OUT) if slot not in unsafe),
        is_transposed=problem.is_transposed,
        serves_class=serves_class,
        calls_until_hot=calls_until_hot,
        fallback=fallback,
        chain=None,
    )


def assemble_chain(
    result: Array,
    chain: _runtime.Chain | None,
    *,
    calls_until_hot: int = 0,
    fallback: Callable[..., Any] | None = None,
) -> _runtime.Program:
    """A contraction's program, which has no steps of its own."""
    return _program(
        result,
        Work(),
        sources=tuple(range(OUT + 1)),
        in_place=0,
        is_transposed=False,
        serves_class=False,
        calls_until_hot=calls_until_hot,
        fallback=fallback,
        chain=chain,
    )


def _program(result: Array, work: Work, **fields: Any) -> _runtime.Program:
    words = [*result.shape, *result.strides]
    entries = []
    for step in work.steps:
        entries.append((address_of(step.kernel), step.tasks, len(words)))
        words += words_of(step.params)
    moving = [step for size, step in zip(result.shape, result.strides, strict=True) if size > 1]
    return _runtime.Program(
        dtype=result.dtype,
        ndim=len(result.shape),
        words=tuple(words),
        steps=tuple(entries),
        closing_steps=work.closing_steps,
        rounds=work.rounds,
        threads=work.threads,
        private_bytes=round_up(work.private_bytes, LINE),
        shared_bytes=round_up(work.shared_bytes, LINE),
        is_tiny=work.cycles < _TINY_CYCLES and work.threads == 1,
        is_permuted=moving != sorted(moving, reverse=True),
        **fields,
    )
