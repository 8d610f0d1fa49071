"""Any product or sum as a loop nest, by a kernel that is generated for its short axes."""

from typing import NamedTuple

from ..._core.operands import BIAS, WEIGHTS, A, B, C
from ..._core.problem import Problem
from .. import costs, estimates
from ..commands import Candidate, CommandList, DeviceRequest, accumulator
from ..launches import BoundKernel, Piece, add_launch, kernel_for, sizes_of, steps_of
from ..nests.boxes import BoxExtents, Limits, arithmetic, box_for, counts_of, traffic, volume
from ..nests.nest import Nest, Tree, flattened, nest_of
from ..nests.source import kernel_text
from ..nests.tiles import tiling_for
from ..parameters import DepthSplit

NAME = "nest"
_LIMITS = {
    f"{threads} threads, {kib} KiB": Limits(threads, kib << 10, sum_registers=64)
    for threads, kib in [(128, 24), (128, 36), (256, 24), (256, 36), (128, 12), (256, 12), (64, 9)]
}
VARIANTS = tuple(_LIMITS)
_DEFAULTS = VARIANTS[:2]


class Boxed(NamedTuple):
    problem: Problem  # with every axis in its stack
    nest: Nest
    limits: Limits
    box: BoxExtents

    @property
    def seconds(self) -> float:
        nest = self.nest._replace(sizes=sizes_of(self.problem))
        moving, multiplying = traffic(nest, self.box), arithmetic(nest, self.box)
        blocks = volume(nest.out.axes, self.counts)
        idle = max(1, estimates.MULTIPROCESSORS / blocks)
        waiting = estimates.TURN_SECONDS * self.turns
        return costs.overlapped(
            costs.pass_seconds(idle * costs.overlapped(moving, multiplying)), waiting
        )

    @property
    def turns(self) -> int:
        """How many boxes along the depth one block goes through."""
        return 1 if self.nest.depth_axis is None else self.counts[self.nest.depth_axis]

    @property
    def counts(self) -> list[int]:
        """Of boxes, along each axis."""
        return counts_of(sizes_of(self.problem), self.box)


def candidate(problem: Problem, request: DeviceRequest) -> Candidate | None:
    if not problem.a or 0 in problem.result.shape:
        return None
    if any(
        size > 1 and not step
        for size, step in zip(sizes_of(problem), steps_of(problem.out), strict=True)
    ):
        return None  # a nest would sum along such an axis
    # A block reads its box of a sum's terms, or of a product's addends, before it writes that box.
    in_place = (C, BIAS) if problem.b else (A, C, BIAS)
    found = of_tree(*flattened(problem), request)
    return found and found._replace(in_place=in_place)


def lower_bound(problem: Problem) -> float:
    """Seconds that no box can beat, which often spares the milliseconds of searching for one."""
    cost = estimates.MULTIPLICATION_COSTS[accumulator(problem.dtype).name]
    multiplications = problem.count * problem.m * problem.n * problem.k * cost
    moving = costs.seconds_to_move(costs.moved_bytes(problem))
    working = max(moving, multiplications / estimates.NEST_MULTIPLICATIONS_PER_SECOND)
    return estimates.LAUNCH_SECONDS + estimates.NEST_MIN_SAVING_SECONDS + working


def of_tree(problem: Problem, tree: Tree, request: DeviceRequest) -> Candidate | None:
    """Takes a problem whose axes are all in its stack, and whose operands the tree multiplies."""
    if not (boxed := boxed_for(problem, tree, request)):
        return None
    return Candidate(
        NAME,
        boxed.seconds + estimates.NEST_MIN_SAVING_SECONDS,
        "One pass of a kernel that is generated for these short axes.",
        lambda commands: _build(commands, boxed),
        late_readers=(A, B, C, BIAS, WEIGHTS),
        in_place=(),
    )


def boxed_for(problem: Problem, tree: Tree, request: DeviceRequest) -> Boxed | None:
    """Uses the first limits that the nest fits, unless a larger box cuts the traffic by much."""
    nest, best = nest_of(problem, tree, request.alignment), None
    asked = request.variant_of(NAME, VARIANTS)
    for limits in map(_LIMITS.__getitem__, [asked] if asked else _DEFAULTS):
        box = box_for(nest, limits)
        if box and (
            not best or traffic(nest, box) < estimates.LARGER_BOX_TRAFFIC * traffic(nest, best.box)
        ):
            best = Boxed(problem, nest, limits, box)
    return best


def kernel_of(boxed: Boxed) -> BoundKernel:
    problem, nest, limits, box = boxed
    # A block takes all of a summed axis, if need be in several turns.
    _, _, *stack = (box[i] if i in nest.out.axes else x for i, x in enumerate(sizes_of(problem)))
    # A third or fourth factor is passed in the slot of c or the bias, and must not be added.
    addends = [x.role for x in nest.addends]
    return kernel_for(
        NAME,
        problem,
        Piece(1, 1, tuple(stack)),
        kernel_text(nest, box, tiling_for(nest, box, limits), limits),
        THREADS=limits.threads,
        HAS_C=C in addends,
        HAS_BIAS=BIAS in addends,
    )


def _build(commands: CommandList, boxed: Boxed) -> None:
    _, nest, limits, box = boxed
    kernel, depth, turns = kernel_of(boxed), nest.depth_axis, boxed.turns
    add_launch(commands, kernel, kernel.grid.total, DepthSplit(turns))

    def shape(extents: tuple[int, ...]) -> str:
        return " by ".join(str(extents[axis]) for axis in reversed(nest.out.axes)) or "1"

    tile = tiling_for(nest, box, limits).tiles[-1]
    commands.notes.append(
        f"A block of {limits.threads} threads makes {shape(box)} of the result in shared memory, "
        f"in register tiles of {shape(tile)}."
    )
    if depth is not None and turns > 1:
        commands.notes.append(f"It takes {turns} turns, of {box[depth]} terms each.")
