"""A few rows by a large row-major matrix, which goes by once, in the order it is stored."""

from collections.abc import Iterator

from ..._problem import Problem
from .. import costs, tiles
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.prefetching import Ahead, Prefetch
from ..kernels.product import Product
from ..program import Request
from ..strategy import Blocking, Strategy
from .common import STREAMS, sums_wide

_MOST_ROWS = 32  # tiles that need L1 take a quarter; `direct` beat them by up to 60% beyond
_RUN_BYTES = 16384  # of each row at a time; 4096 took up to 15% longer
_LEAST_ROW_BYTES = 1024


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    b, needs_l1 = problem.factors[1], request.family.needs_l1
    is_very_few = problem.m <= (1 if needs_l1 else 4)
    is_long = problem.n * b.dtype.itemsize >= _LEAST_ROW_BYTES * (1 if is_very_few else 4)
    is_crowded = costs.shares_sets(b.row)
    is_few = problem.m <= (_MOST_ROWS // 4 if needs_l1 else _MOST_ROWS)
    if is_few and is_long and problem.k > STREAMS and b.has_dense_rows and not problem.is_symmetric:
        is_shallow = is_crowded or (
            problem.m == 1 and (needs_l1 or costs.is_beyond_caches(problem))
        )
        yield _strategy(problem, request, STREAMS // (2 if is_shallow else 1))
        for depth in (4, 8, 16, 32) if request.is_exploring else ():
            yield _strategy(problem, request, depth)._replace(variant=f"depth {depth}")


def _strategy(problem: Problem, request: Request, depth: int) -> Strategy:
    family, formula = request.family, Formula.of(problem)
    fitted = tiles.fitted_tile(family, formula, problem)
    # Narrow tiles keep each row's stream steady: for one row, two vectors beat eight by up to 10%.
    most_vectors = 2 if problem.m == 1 and not family.needs_l1 else 4
    fitted = fitted._replace(vectors=min(fitted.vectors, most_vectors))
    # On a Zen 4 core, asking for the next rows gained 15 to 100% from memory, and lost 15% from L3.
    prefetches = request.is_hot and not family.needs_l1 and costs.is_beyond_caches(problem)
    tile = fitted if request.is_hot else tiles.family_tile(family, formula)
    kernel = Product(
        family,
        formula,
        UNKNOWN_BOX,
        tile,
        unroll=tiles.unroll_for(family, formula) if request.is_hot else 1,
        is_wide=sums_wide(problem, formula, STREAMS),
        prefetch=Prefetch(b=Ahead(rows=depth * prefetches)),
    )
    cols = _RUN_BYTES // formula.sums.size
    blocking = Blocking(problem.m, max(cols, tile.width), depth, problem.m, tile.width * 8)
    cycles = costs.total_cycles(problem, costs.tile_cycles(problem, fitted, depth * 4, formula))

    def story() -> list[str]:
        return [f"The large factor is read once, {depth} rows at a time, and never copied."]

    return Strategy("few_rows", problem, kernel, blocking, cycles, story)
