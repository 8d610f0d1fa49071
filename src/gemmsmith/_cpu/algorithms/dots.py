"""Each result is a dot product: for factors that are both contiguous along k."""

from collections.abc import Iterator

from ..._problem import Problem
from .. import costs, hardware, tiles
from ..division import balanced
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.dots import Dots
from ..kernels.formula import Formula
from ..program import Request
from ..strategy import Blocking, Strategy
from .common import SHORT_ROW_BYTES, SUM_DEPTH, sums_wide

_AHEAD = 512  # bytes. A matrix by a vector is 10% quicker without.
_COPIED_ROWS = 12
_LEAST_DEPTH = 4
_TRIANGLE_SIDE = 8


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    if applies(problem):
        yield strategy(problem, request)


def applies(problem: Problem) -> bool:
    a, b = problem.factors
    # A few strided rows of a are copied. Gathering b pays only when it is a column or two.
    is_along_k = (a.has_dense_rows or problem.m <= _COPIED_ROWS) and (
        b.has_dense_columns or problem.n <= 2
    )
    return is_along_k and problem.k >= _LEAST_DEPTH


def strategy(problem: Problem, request: Request) -> Strategy:
    family, formula = request.family, Formula.of(problem)
    m, n, k = problem.m, problem.n, problem.k
    fitted = tiles.dot_tile(family, formula, m, n, is_hot=True)
    chains = tiles.chains_for(m * n * formula.factors[0].format.parts, k // fitted.lanes * 8)
    chains = 1 if request.is_small else chains
    fitted = fitted._replace(chains=chains)
    tile = tiles.dot_tile(family, formula, m, n, request.is_hot)._replace(chains=chains)
    is_short = k * problem.factors[1].dtype.itemsize <= SHORT_ROW_BYTES
    if m == 1 and is_short and request.is_hot and costs.memory_cycles(problem):
        # The hardware follows a few short lines as one stream. Eight took up to 70% longer.
        tile = tile._replace(cols=min(tile.cols, 2 if costs.is_beyond_caches(problem) else 4))
    stride = tile.lanes * chains

    # The rows of a are met again by each few columns of b, so they must stay in L2.
    budget = hardware.caches().l2 // 4 // problem.factors[0].dtype.itemsize
    is_wide = sums_wide(problem, formula)
    # Longer runs of each row gain 10 to 25%, but float32's error grows with them.
    steps = SUM_DEPTH * (1 if is_wide else 2 if formula.sums.bits == 32 else 4)
    depth = balanced(k, min(steps * stride, max(budget // m, 32 * stride)), stride)
    depth = k if request.is_small else depth
    rows = max(1, budget // depth // tile.rows) * tile.rows
    is_lower = problem.is_symmetric and n >= _TRIANGLE_SIDE and k >= 512
    ahead = _AHEAD if request.is_hot and costs.memory_cycles(problem) and min(m, n) > 2 else 0
    kernel = Dots(family, formula, UNKNOWN_BOX, tile, is_lower, is_wide, ahead)
    a = problem.factors[0]
    packs_a = not a.has_dense_rows and n > fitted.cols
    read = problem._replace(a=a._replace(col=a.dtype.itemsize)) if packs_a else problem
    each = costs.dot_cycles(read, fitted, depth, formula) * (1 if m <= fitted.rows else 1.05)
    each += packs_a * (m * k + 100)
    cycles = (
        costs.total_cycles(problem, each, is_lower) + costs.memory_cycles(problem) * (m > n) / 8
    )

    def story() -> list[str]:
        return [
            f"{tile.rows} x {tile.cols} dot products grow at once, each by {stride} terms a step.",
            "The smaller factor is copied first." if packs_a else "Both are read where they lie.",
        ]

    return Strategy(
        "dots",
        problem,
        kernel,
        Blocking(rows, min(n, 1 << 16), depth, tile.rows, tile.cols, packs_a=packs_a),
        cycles,
        story,
    )
