"""Large products in fewer multiplications: by Winograd's identity, or three for a complex one.

Integers get them always, since the identities are exact. Floating-point numbers get them only
under normwise accuracy, and only in calls whose factors prove finite and far from overflow.

The manual's normwise bound for element (i, j) is `(k + 400) * k`, in units of
`eps * max|a[i, :]| * max|b[:, j]|`. It is derived by blocks of `d` terms, in the same units:

- Of the three real products, one has terms of up to 2, and the other two together up to 1. The real
  and imaginary errors come to at most `1.6 d^2`, with `d <= 512`.
- Winograd's identity is `a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1`. Its additions run on
  pipes that are otherwise idle. Each row and column of a block is scaled by a power of two, so that
  its largest real or imaginary part lies between 1 and 2. Three terms then add at most 5.5 to a
  sum, and 2.5 to its two corrections together. Rounding those costs at most `0.4 d^2`, with
  `d <= 384`.
- With both, those figures are 12.4 and 6.4 for the product of sums, and the errors come to at most
  `1.8 d^2`.
- The steps that close a block cost a few `d`, and adding up the blocks at most `k^2 / d`.
"""

import math
from collections.abc import Iterator

from ...jit.values import ceil_div, round_up
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.bilinear import Bilinear
from ...kernels.formats import Format
from ...kernels.formula import Formula
from ...kernels.microkernel import Tile
from ...kernels.schemes import PLAIN, THREE_MULTIPLICATIONS, Panels, Scheme
from ...machine.model import Machine
from ...schedule import steps
from ...schedule.assembly import Work
from ...schedule.division import balanced
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs
from ..request import Candidate, Request
from .common import sums_wide
from .guarded import Limited, guarded_work

# The error bound above, which docs/numerics.md promises, holds for blocks no deeper than these.
_MAX_KC, _MAX_MIXED_KC = 512, 384
_MAX_B_BYTES = 16 << 20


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
        if formula.sums.bits == 64 and side >= tuned.min_integer_side:
            # A pair takes twice the registers for b, and two more for its sums.
            mr = max(1, (machine.family.registers - 4) // usual[1] - 3)
            yield _strategy(exact, request, PLAIN, 2, (mr, usual[1]))
        return
    is_plain_float = all(x.dtype.kind in "fc" and x.dtype.itemsize >= 4 for x in (a, b))
    is_plain_float &= a.dtype.kind == b.dtype.kind and not formula.sums.is_widened
    if not (request.is_normwise and is_plain_float) or len(problem.batch) > 1:
        return
    is_complex = a.dtype.kind == "c"
    scheme = THREE_MULTIPLICATIONS if is_complex else PLAIN
    if tuned.mixed_tile and side >= tuned.min_mixed_side:
        yield _strategy(exact, request, scheme, 3, tuned.mixed_tile)
    elif is_complex and side >= tuned.min_complex_side:
        yield _strategy(exact, request, scheme, 1, usual)


def guarded(fast: Strategy, exact: Strategy, request: Request) -> Candidate:
    """A scheme would spread NaN and infinity to other results, so `exact` takes such calls."""
    traffic = costs.traffic(fast.problem)
    cycles = fast.cycles + costs.streaming_cycles(request.machine, traffic.a + traffic.b)

    def work() -> Work:
        return guarded_work([Limited(fast, max_element=1)], exact, request)

    def story() -> list[str]:
        return [
            "Accuracy is normwise, unless a call has numbers that are huge or not finite.",
            *fast.story(),
            *steps.story(steps.lay_out(request.machine, fast, request.threads)),
        ]

    return Candidate(fast.name, fast.problem, cycles, work, story)


def _max_kc(machine: Machine, scheme: Scheme, tile: Tile, number: Format, terms: int) -> int:
    tuned, caches = machine.tuned.bilinear, machine.caches
    if terms == 3:
        return _MAX_MIXED_KC  # half as deep keeps a in L1, and still lost 5%
    if terms == 2:
        depth = int(tuned.l1_share * caches.l1) // (tile.mr * number.size)
    else:
        depth = int(tuned.b_l2_share * caches.l2) // (scheme.rank * tile.nr * number.size)
    return min(depth, _MAX_KC)


def _strategy(
    exact: Strategy, request: Request, scheme: Scheme, terms: int, shape: tuple[int, int]
) -> Strategy:
    machine, problem, formula = request.machine, exact.problem, Formula.of(exact.problem)
    tuned, number = machine.tuned.bilinear, formula.sums.with_parts(1)
    m, n, k = problem.m, problem.n, problem.k
    tile = Tile(*shape, machine.family.vector_bytes // number.size)
    l2, step = machine.caches.l2, 4 * terms
    kc = balanced(k, max(step, _max_kc(machine, scheme, tile, number, terms) // step * step), step)
    panels = Panels(scheme, tile, number, kc, terms)
    # The usual tile is wide enough to meet each panel of a once. Winograd's take a strip of panels.
    strip = max(1, int(tuned.strip_l2_share * l2) // panels.size(False)) if terms > 1 else 1
    a_bytes = int((tuned.mixed_a_l2_share if terms == 3 else tuned.a_l2_share) * l2)
    b_bytes = min(machine.caches.l3 // tuned.b_l3_part, _MAX_B_BYTES)
    # The driver starts a triangle's rows where its columns start. A scheme's bits follow its grid.
    col_unit = math.lcm(tile.mr, tile.nr) if problem.is_symmetric else tile.nr
    mc = max(1, a_bytes // panels.size(True)) * tile.mr
    nc = max(col_unit, b_bytes // panels.size(False) * tile.nr // col_unit * col_unit)
    blocking = Blocking(mc, nc, kc, tile.mr, col_unit, packs_a=True, packs_b=True)
    unroll = machine.family.unroll if terms == 1 else 1
    turns = scheme.rank * panels.depth // (terms * unroll)  # of the loop, for each tile
    next_a = ceil_div(panels.size(True), strip * turns) if strip > 1 else 0
    next_b = ceil_div(panels.size(False), mc // tile.mr * turns)
    kernel = Bilinear(
        *(machine.family, formula, UNKNOWN_BOX, panels, unroll, strip),
        ahead_bytes=(next_a, next_b) if number.is_float else (0, 0),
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
        return [
            *["Three real products make each complex one."] * (scheme.rank > 1),
            *_IDENTITIES[terms],
            f"Both factors are packed, {min(kc, k)} terms at a time.",
        ]

    return Strategy(
        "bilinear", problem, kernel, blocking, cost, story, "", False, kernel.scratch_bytes
    )


_IDENTITIES = {
    1: [],
    2: ["Winograd's identity gives two terms of each sum in one multiplication."],
    3: ["Winograd's identity gives three terms in two multiplications, on idle adders."],
}
