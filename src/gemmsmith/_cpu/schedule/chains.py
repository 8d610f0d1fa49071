"""Makes one program of a contraction's stages, and one stage of a run of slices."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._core.call import Array
from ..._core.operands import A
from ..._core.problem import Problem
from ..jit.compiler import KernelAddress
from ..jit.records import size_of
from ..jit.values import ceil_div, round_up
from ..kernels.abi import Base
from ..kernels.slices import Entry, Place, Slices, SlicesParams
from ..machine.families import FAMILIES
from ..machine.hardware import LINE
from ..machine.tuned import LONGEST_TASK_CYCLES
from .assembly import Image, Step, Work, assemble

NOWHERE = Place(Base.NULL, 0, 0, 0)


class Stage(NamedTuple):
    problem: Problem
    work: Work
    places: Mapping[int, Place]  # by slot


def chain_of(stages: Sequence[Stage], workspace_bytes: int, result: Array) -> Image:
    def places(stage: Stage) -> tuple[int, ...]:
        by_slot = (stage.places.get(slot, NOWHERE) for slot in range(len(stage.problem.operands)))
        return tuple(word for x in by_slot for word in (x.base, x.offset))

    built = tuple((assemble(x.problem, x.work), places(x)) for x in stages)
    return Image(result, Work(shared_bytes=workspace_bytes), stages=built)


def in_slices(
    stages: Sequence[Stage], slices: int, slices_each: int, intermediate_bytes: int, threads: int
) -> Stage:
    """Each task runs all the stages on one slice after another, on its own."""
    rounds = [(stage, *pair) for stage in stages for pair in _in_order(stage.work)]
    shared = round_up(max(x.work.private_bytes for x in stages), LINE)
    intermediates = shared + round_up(max(x.work.shared_bytes for x in stages), LINE)
    offset = size_of(SlicesParams()) + len(rounds) * size_of(Entry())
    entries: list[Any] = []
    for stage, step, round_ in rounds:
        places = stage.problem.operands.map(lambda x, y=stage: y.places[x.slot] if x else NOWHERE)
        entries.append(
            Entry(KernelAddress(step.kernel), step.tasks, round_, offset, shared, places)
        )
        offset += size_of(step.params)
    cycles = sum(x.work.cycles for x in stages)
    # A long task stops between rounds, so that Ctrl-C is noticed. Its sums keep their order.
    slices_a_round = min(slices_each, int(2 * LONGEST_TASK_CYCLES / max(cycles, 1)) + 1)
    run = SlicesParams(slices, slices_each, slices_a_round, intermediates, len(entries))
    params = (run, *entries, *(step.params for _, step, _ in rounds))
    tasks = ceil_div(slices, slices_each)
    work = Work(
        [Step(Slices(FAMILIES[-1]), tasks, params)],
        rounds=ceil_div(slices_each, slices_a_round),
        threads=min(threads, tasks),
        private_bytes=intermediates + intermediate_bytes,
        cycles=slices * cycles,
    )
    # Without an `a` of its own, the frame's is whatever is placed in slot A.
    return Stage(stages[-1].problem._replace(a=None), work, {A: NOWHERE._replace(base=Base.TABLE)})


def _in_order(work: Work) -> list[tuple[Step, int]]:
    """The steps and their rounds, as the pool would run them."""
    leading = len(work.steps) - work.closing_steps
    repeated = [(step, round_) for round_ in range(work.rounds) for step in work.steps[:leading]]
    return repeated + [(step, 0) for step in work.steps[leading:]]
