"""Large products in fewer multiplications: by Winograd's identity, or three for a complex one.

Integers get them always, since the identities are exact. Floating-point numbers get them only
under normwise accuracy, and only in calls whose factors prove finite and far from overflow.
"""

import math
from collections.abc import Iterator

from ...jit.values import ceil_div, round_up
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.bilinear import Bilinear
from ...kernels.formula import Formula
from ...kernels.microkernel import Tile
from ...kernels.schemes import PLAIN, THREE_MULTIPLICATIONS, Panels, Scheme
from ...schedule import steps
from ...schedule.assembly import Work
from ...schedule.division import balanced
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs
from ..request import Candidate, Request
from .common import sums_wide
from .guarded import Limited, guarded_work

# The error bound in docs/numerics.md is derived for blocks no deeper than this.
_MOST_KC = 512
_MOST_B_BYTES = 16 << 20


def strategies(exact: Strategy, request: Request) -> Iterator[Strategy]:
    """`exact` is the blocked strategy, whose orientation these keep."""
    problem, formula, machine = exact.problem, exact.kernel.formula, request.machine
    tuned, (a, b) = machine.tuned.bilinear, problem.factors
    if problem.weights or problem.has_groups or b.is_packed or formula.grouping or request.is_small:
        return
    if problem.is_symmetric and not exact.kernel.traits.is_lower:
        return  # a scheme needs the mirroring step, and its closing steps are those of `exact`
    side = min(problem.m, problem.n, problem.k)
    usual = machine.family.real_tile
    if formula.sums.kind == "i":
        if formula.sums.bits == 64 and side >= tuned.least_integer_side:
            # A pair takes twice the registers for b, and two more for its sums.
            mr = max(1, (machine.family.registers - 4) // usual[1] - 3)
            yield _strategy(exact, request, "pairs", PLAIN, 2, (mr, usual[1]))
        return
    is_plain_float = all(x.dtype.kind in "fc" and x.dtype.itemsize >= 4 for x in (a, b))
    is_plain_float &= a.dtype.kind == b.dtype.kind and not formula.sums.is_widened
    if not (request.is_normwise and is_plain_float) or len(problem.batch) > 1:
        return
    if a.dtype.kind == "c":
        if side >= tuned.least_complex_side:
            yield _strategy(
                exact, request, "three multiplications", THREE_MULTIPLICATIONS, 1, usual
            )
    elif tuned.mixed_tile and side >= tuned.least_mixed_side:
        yield _strategy(exact, request, "mixed tile", PLAIN, 3, tuned.mixed_tile)


def guarded(fast: Strategy, exact: Strategy, request: Request) -> Candidate:
    """A scheme would spread NaN and infinity to other results, so `exact` takes such calls."""
    traffic = costs.traffic(fast.problem)
    cycles = fast.cycles + costs.streaming_cycles(request.machine, traffic.a + traffic.b)

    def work() -> Work:
        return guarded_work([Limited(fast, most_element=1)], exact, request)

    def story() -> list[str]:
        return [
            "Accuracy is normwise, unless a call has numbers that are huge or not finite.",
            *fast.story(),
            *steps.story(steps.lay_out(request.machine, fast, request.threads)),
        ]

    return Candidate(fast.name, fast.problem, cycles, work, story)


def _strategy(
    exact: Strategy, request: Request, name: str, scheme: Scheme, terms: int, shape: tuple[int, int]
) -> Strategy:
    machine, problem, formula = request.machine, exact.problem, Formula.of(exact.problem)
    tuned, number = machine.tuned.bilinear, formula.sums.with_parts(1)
    m, n, k = problem.m, problem.n, problem.k
    tile = Tile(*shape, machine.family.vector_bytes // number.size)
    holds_a = scheme.rank == 1
    if holds_a:
        depth = int(tuned.l1_share * machine.caches.l1) // (tile.mr * number.size)
    else:
        depth = int(tuned.b_l2_share * machine.caches.l2) // (scheme.rank * tile.nr * number.size)
    step = 4 * terms
    kc = balanced(k, max(step, min(depth, _MOST_KC) // step * step), step)
    panels = Panels(scheme, tile, number, kc, terms)

    a_bytes = int(tuned.a_l2_share * machine.caches.l2)
    b_bytes = (
        machine.caches.l2 // 2
        if holds_a and not number.is_float
        else min(machine.caches.l3 // 3, _MOST_B_BYTES)
    )
    # The driver starts a triangle's rows where its columns start. A scheme's bits follow its grid.
    col_unit = math.lcm(tile.mr, tile.nr) if problem.is_symmetric else tile.nr
    mc = max(1, a_bytes // panels.size(True)) * tile.mr
    nc = max(col_unit, b_bytes // panels.size(False) * tile.nr // col_unit * col_unit)
    blocking = Blocking(mc, nc, kc, tile.mr, col_unit, packs_a=True, packs_b=True)
    unroll = machine.family.unroll if terms == 1 else 1
    kernel = Bilinear(
        *(machine.family, formula, UNKNOWN_BOX, panels),
        unroll=unroll,
        holds_a=holds_a,
        ahead_bytes=0 if holds_a else round_up(ceil_div(unroll * panels.b_row, mc // tile.mr), 16),
        is_lower=problem.is_symmetric,
        is_wide=sums_wide(problem, formula, kc),
    )

    tiles = ceil_div(m, tile.mr) * ceil_div(n, tile.nr) * scheme.rank
    multiplications = tiles * tile.mr * tile.vectors * round_up(k, step)
    share = {1: 1, 2: tuned.pair_share, 3: 2 / 3}[terms]
    arithmetic = multiplications * share * costs.multiply_cycles(machine, formula)
    vectors = scheme.parts * k * (m * ceil_div(n, nc) + n) / tile.lanes
    cost = costs.of_stack(
        machine, problem, Cost(arithmetic, tuned.pack_cycles * vectors), kernel.is_lower
    )

    def story() -> list[str]:
        return [_STORIES[name], f"Both factors are packed, {min(kc, k)} terms at a time."]

    return Strategy(
        "bilinear", problem, kernel, blocking, cost, story, "", False, kernel.scratch_bytes
    )


_STORIES = {
    "pairs": "Winograd's identity gives two terms of each sum in one multiplication.",
    "mixed tile": "Winograd's identity gives three terms in two multiplications, on idle adders.",
    "three multiplications": "Three real products make each complex one.",
}
