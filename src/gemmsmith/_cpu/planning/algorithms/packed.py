"""Products with a Packed: the other algorithms, held to an order of summation that b alone sets.

So a row's bits do not depend on how many rows share its call.

For that, a Packed never takes a CPU's bfloat16 instruction.
"""

from collections.abc import Iterator

from ...._core.problem import Problem
from ...._core.storage import Storage
from ...jit.values import ceil_div, round_up
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.dots import Dots
from ...kernels.formula import Formula
from ...kernels.microkernel import Microkernel, Tile
from ...kernels.prefetching import Ahead, Prefetch
from ...schedule.division import balanced
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs, instructions, tiles
from ..request import Request
from . import blocked, direct, dots, split_k
from .common import SUM_DEPTH, kc_unit, sums_wide, tile_story

_MAX_SLICES, _MAX_PARTIAL_SUMS = 1024, 1 << 20


def has_own_strategies(problem: Problem) -> bool:
    """Integers in a plain layout need none: any order gives the same bits."""
    b = problem.factors[1]
    return b.is_packed and (b.panels is not None or problem.dtype.kind not in "biu")


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    storage = problem.factors[1].storage
    assert storage
    if storage.is_grouped:
        yield _streamed(_rounding(problem, request, storage), request, storage)
    elif storage.width:
        for strategy in blocked.strategies(problem, request):
            yield _streamed(_in_blocks(strategy, request), request, storage)
    else:
        is_by_columns = storage.col > storage.row
        for whole in _by_dots(problem, request) if is_by_columns else [_by_tiles(problem, request)]:
            yield whole
            yield from _split(whole, request)


def _in_blocks(strategy: Strategy, request: Request) -> Strategy:
    problem, formula, blocking = strategy.problem, strategy.kernel.formula, strategy.blocking
    if not formula.sums.is_float:
        return strategy
    is_wide = sums_wide(problem, formula)
    is_deep = formula.sums.size <= 8 and not is_wide
    kc = balanced(problem.k, SUM_DEPTH * (2 if is_deep else 1), kc_unit(problem))
    nc = round_up(ceil_div(blocking.nc * blocking.kc, kc), blocking.col_unit)
    assert isinstance(strategy.kernel, Microkernel)
    tile, copies = strategy.kernel.tile, blocking.packs_b

    def story() -> list[str]:
        reading = "copied a block at a time from its" if copies else "already in"
        terms = min(kc, problem.k)
        return [tile_story(tile.mr, tile.nr, terms), f"The right factor is {reading} panels."]

    kernel = strategy.kernel._replace(is_wide=is_wide)
    return strategy._replace(kernel=kernel, blocking=blocking._replace(kc=kc, nc=nc), story=story)


def _streamed(strategy: Strategy, request: Request, storage: Storage) -> Strategy:
    """With few rows, b goes by in the order it is stored, and arrives while the tiles work."""
    problem, kernel, blocking = strategy.problem, strategy.kernel, strategy.blocking
    assert isinstance(kernel, Microkernel)
    tuned, tile = request.machine.tuned.packed, kernel.tile
    is_large = costs.traffic(problem).b >= tuned.min_streamed_bytes
    is_wide = kernel.panel_width == storage.width
    if blocking.packs_b or not (is_large and is_wide) or problem.m > tuned.max_streamed_rows:
        return strategy
    vectors = storage.width // tile.lanes
    if request.is_hot and problem.m == 1 and 2 * vectors <= kernel.family.registers:
        tile = tile._replace(vectors=vectors)  # skipping half of each row took twice as long
    groups, strip_bytes = ceil_div(problem.m, tile.mr), tile.nr * storage.col
    prefetch = Prefetch(next_block=ceil_div(strip_bytes, groups))
    if groups == 1 and tile.nr == storage.width:
        widens_bytes = storage.col == 1 and kernel.formula.sums.size > 1
        near, far = tuned.ahead_bytes
        prefetch = Prefetch(b=Ahead(rows=(far if widens_bytes else near) // storage.row))
    if problem.k > blocking.kc and (not blocking.packs_a or problem.factors[0].has_dense_rows):
        blocking = blocking._replace(nc=storage.width)
    elif problem.k > blocking.kc:  # a narrow block would gather a again for each panel
        prefetch = prefetch._replace(next_block=0)
    kernel = kernel._replace(tile=tile, prefetch=prefetch)
    return strategy._replace(kernel=kernel, blocking=blocking, gains_from_sizes=True)


def _rounding(problem: Problem, request: Request, storage: Storage) -> Strategy:
    """All of k goes by at once: a row has one scale, and integer sums lose nothing."""
    machine, formula = instructions.for_rounded(request.machine, Formula.of(problem))
    family, tuned, m, n, k = machine.family, machine.tuned.blocked, problem.m, problem.n, problem.k
    tile = usual = tiles.family_tile(family, formula)
    if request.is_hot:
        vectors = min(usual.vectors, ceil_div(n, usual.lanes))
        tile = Tile(usual.mr if m > 8 * usual.mr else balanced(m, usual.mr), vectors, usual.lanes)
    width = round_up(storage.width, tile.nr)
    has_instruction = family.features != request.machine.family.features
    unroll = tiles.unroll_for(family, formula) if has_instruction else 1
    kernel = Microkernel(
        family, formula, UNKNOWN_BOX, tile, unroll, width, prefetch=Prefetch(results=True)
    )
    nc = max(1, int(tuned.l2_share * machine.caches.l2) // (k * width)) * width
    is_few = m <= machine.tuned.packed.max_streamed_rows
    nc = round_up(n, width) if is_few else nc  # so that a is rounded once
    blocking = Blocking(tile.mr * tuned.packed_tiles, nc, k, tile.mr, width, packs_a=True)
    in_groups = problem._replace(k=storage.rows)
    arithmetic = costs.tile_cycles(machine, in_groups, usual, storage.rows, formula)
    rounding = (
        2 * ceil_div(n, nc) * costs.copy_cycles(machine, problem.factors[0], m, k, tile.lanes)
    )

    def story() -> list[str]:
        return [
            tile_story(tile.mr, tile.nr, k),
            "Each row of the left factor is rounded to int8, and the sums are scaled at the end.",
        ]

    cost = costs.of_stack(machine, problem, Cost(arithmetic, rounding))
    return Strategy("blocked", problem, kernel, blocking, cost, story, gains_from_sizes=is_few)


def _by_tiles(problem: Problem, request: Request) -> Strategy:
    formula, machine = Formula.of(problem), request.machine
    usual = tiles.family_tile(machine.family, formula)
    vectors = min(usual.vectors, ceil_div(problem.n, usual.lanes))
    parts = formula.factors[0].format.parts
    chains = tiles.chains_for(machine, 2 * vectors * parts, problem.k)
    strategy = direct.strategy(problem, request, SUM_DEPTH, chains)
    assert isinstance(strategy.kernel, Microkernel)
    tile = strategy.kernel.tile
    max_mr = max(1, usual.mr * usual.vectors // (tile.vectors * chains))
    tile = tile._replace(mr=min(tile.mr, max_mr))
    return strategy._replace(kernel=strategy.kernel._replace(tile=tile))


def _by_dots(problem: Problem, request: Request) -> Iterator[Strategy]:
    """Any number of rows sums in the chains and blocks that suit one fixed number.

    Exchanging the factors lets a large a stream past b's few columns. It changes no bit, except
    of complex sums. Only b can have scales, and the factor that streams is never copied.
    """
    model = dots.strategy(problem._replace(m=request.machine.tuned.packed.dot_rows), request)
    is_plain = problem.dtype.kind != "c" and not problem.is_quantized
    may_exchange = is_plain and problem.factors[0].has_dense_rows
    for oriented in (problem, problem.T) if may_exchange else (problem,):
        strategy = dots.strategy(oriented, request)
        assert isinstance(model.kernel, Dots) and isinstance(strategy.kernel, Dots)
        tile = strategy.kernel.tile._replace(chains=model.kernel.tile.chains)
        kc, mc = model.blocking.kc, round_up(model.blocking.mc, tile.rows)
        blocking = strategy.blocking._replace(kc=kc, mc=mc)
        yield strategy._replace(kernel=strategy.kernel._replace(tile=tile), blocking=blocking)


def _split(whole: Strategy, request: Request) -> Iterator[Strategy]:
    """With one block to a slice, merging adds the same sums in the same order as not splitting."""
    problem = whole.problem
    slices = ceil_div(problem.k, whole.blocking.kc)
    sums = slices * problem.count * problem.m * problem.n
    if 1 < slices <= _MAX_SLICES and sums <= _MAX_PARTIAL_SUMS and not problem.is_quantized:
        for strategy in split_k.strategies(whole, request):
            yield strategy._replace(blocking=whole.blocking._replace(slices=slices))
