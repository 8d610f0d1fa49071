"""Programs as data, and how the C runtime gets them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ... import _runtime
from ..._core.call import Array
from ..._core.operands import OUT
from ..._core.problem import Problem
from ..jit import loader
from ..jit.compiler import Kernel, KernelAddress, load
from ..jit.records import words_of
from ..jit.values import round_up
from ..kernels.abi import ONES
from ..machine.hardware import LINE

# Dropping and retaking the GIL costs about 100 ns alone, and up to 5 ms if another thread wants it.
_TINY_CYCLES = 20_000

# Finishes a call in Python. It takes what the entry was given, and lastly the plan, if any.
Fallback = Callable[..., Any]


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


class Image(NamedTuple):
    """A program as plain data. It holds no address, so it means the same in another process."""

    result: Array  # what to allocate, if the call has no `out`
    work: Work = Work()
    sources: tuple[int, ...] = tuple(range(OUT + 1))  # the call's operand behind each role
    in_place: int = 0  # a bit for each input that `out` may be
    is_transposed: bool = False  # the steps compute the transpose of the result
    is_template: bool = False  # it serves the call's whole bucket, once C fills in the sizes
    calls_until_hot: int = 0  # then it is planned again; 0 for never
    fallback: Fallback | None = None  # runs in place of the work
    # A contraction's programs, each with a base and an offset for every slot. They run in place of
    # the steps, and the work's shared bytes hold what lies between them.
    stages: tuple[tuple["Image", tuple[int, ...]], ...] | None = None
    other_results: tuple[Array, ...] = ()  # those that a hook allocates before `result`
    is_view: bool = False  # the result is the first input itself, if that is a plain array
    keeps_array: bool = False  # a new result without axes does not become a NumPy scalar

    def parts(self) -> Iterator["Image"]:
        """Itself and its stages."""
        yield self
        for stage, _ in self.stages or ():
            yield from stage.parts()

    def kernels(self) -> set[Kernel]:
        steps = [step for part in self.parts() for step in part.work.steps]
        words = (word for step in steps for word in words_of(step.params))
        return {x.kernel for x in (*steps, *words) if isinstance(x, Step | KernelAddress)}

    def link(self) -> _runtime.Program:
        return loader.link(self.unlinked())

    def unlinked(self) -> loader.Unlinked:
        """Compiles or loads the kernels, and puts their names in."""
        fields = self._asdict()
        result, work, stages = (fields.pop(name) for name in ("result", "work", "stages"))
        fields["other_results"] = tuple(Image(x).unlinked() for x in self.other_results)
        words, steps = [*result.shape, *result.strides], []
        for step in work.steps:
            steps.append((load(step.kernel), step.tasks, len(words)))
            words += words_of(step.params)
        if stages is not None:
            fields["stages"] = tuple(stage.unlinked() for stage, _ in stages)
            words += (word for _, places in stages for word in places)
            words += ONES
        moving = [step for size, step in zip(result.shape, result.strides, strict=True) if size > 1]
        return dict(
            dtype=result.dtype,
            ndim=len(result.shape),
            words=tuple(load(x.kernel) if type(x) is KernelAddress else int(x) for x in words),
            steps=tuple(steps),
            closing_steps=work.closing_steps,
            rounds=work.rounds,
            threads=work.threads,
            private_bytes=round_up(work.private_bytes, LINE),
            shared_bytes=round_up(work.shared_bytes, LINE),
            is_tiny=work.cycles < _TINY_CYCLES and work.threads == 1,
            is_permuted=moving != sorted(moving, reverse=True),
            **fields,
        )


def assemble(problem: Problem, work: Work, **fields: Any) -> Image:
    readers = [(role, x) for role, x in enumerate(problem.operands) if x and role != OUT]
    unsafe = {x.slot for role, x in readers if role not in work.in_place}
    return Image(
        problem.result,
        work,
        sources=tuple(x.slot if x else role for role, x in enumerate(problem.operands)),
        in_place=sum(1 << slot for slot in range(OUT) if slot not in unsafe),
        is_transposed=problem.is_transposed,
        **fields,
    )
