"""Small problems: one kernel call, shared by every size until a size has earned its own plan.

The shared program may depend on no more than the class that key.c works out: the dtypes, which
strides are zero or one element, whether m or n is one, and `_suits_dots`. A later plan must add
each sum's terms in the same order.
"""

from ... import _runtime
from ..._call import A, C
from ..._problem import Problem
from .. import costs, specialise, tiles
from ..jit.values import ceil_power_of_two
from ..kernels.abi import Box
from ..kernels.dots import Dots
from ..kernels.formula import Formula
from ..kernels.product import UNROLLED_DEPTH, Product
from ..kernels.sum import Sum
from ..program import Candidate, Request, Step, assemble
from ..strategy import MainKernel, Strategy
from . import sums

FEW_LINES, LONG_DOT, SOME_LINES, LONGER_DOT = 2, 16, 8, 64
# A few lines that do not run along k are copied. From these sizes, dots gained up to 3 times.
COPIED_LINES, LEAST_SIDE, DEPTH_PER_SQUARE = 4, 32, 6
_TINY_VOLUME = 1 << 18
_MOST_DEPTH = 256
_SUM_TILE = (32, 32)


def is_tiny(problem: Problem) -> bool:
    """Whether it is too short for packing or threads ever to help."""
    if problem.b and problem.k > 4 and costs.shares_sets(problem.b.row):
        return False
    m, n = (max(x, 4) for x in (problem.m, problem.n))  # a vector's product waits for its loads
    multiplies = 4 if problem.dtype.kind == "c" else 1
    return problem.count * m * n * max(problem.k, 16) * multiplies <= _TINY_VOLUME


def keeps_bits(problem: Problem, strategy: Strategy) -> bool:
    """Whether the strategy gives the same bits as the program of the problem's class."""
    kernel, blocking = strategy.kernel, strategy.blocking
    if isinstance(kernel, Sum) or not kernel.formula.sums.is_float:
        return True
    if blocking.slices or blocking.depth < problem.k or kernel.formula.grouping:
        return False
    if not _suits_dots(problem):
        return not isinstance(kernel, Dots)
    first = Formula.of(_turned_for_dots(problem))
    return isinstance(kernel, Dots) and kernel.tile.lanes == tiles.full_lanes(kernel.family, first)


def _suits_dots(problem: Problem) -> bool:
    (a, b), lines, k = problem.factors, min(problem.m, problem.n), problem.k
    if a.has_dense_rows and b.has_dense_columns:
        return (lines <= FEW_LINES and k >= LONG_DOT) or (lines <= SOME_LINES and k >= LONGER_DOT)
    copied, read = (problem.n, problem.m) if a.has_dense_rows else (problem.m, problem.n)
    is_long = min(read, k) >= LEAST_SIDE and k >= DEPTH_PER_SQUARE * copied**2
    is_few = problem.count == 1 and copied <= COPIED_LINES
    return (a.has_dense_rows or b.has_dense_columns) and is_few and is_long


def _turned_for_dots(problem: Problem) -> Problem:
    """So that a vector, or the factor to be copied, is a."""
    return problem.T if problem.n == 1 or not problem.factors[1].has_dense_columns else problem


def candidate(problem: Problem, request: Request) -> Candidate:
    is_hot = request.is_hot and specialise.may_specialise()
    problem, kernel, scratch = (_product if problem.b else _sum)(
        problem, request._replace(is_hot=is_hot)
    )
    geometry = specialise.geometry_of(problem)
    known = geometry if is_hot else specialise.general_geometry(problem, kernel)
    kernel = kernel._replace(known=Box(known))
    roles = (C,) if problem.b else (A, C)

    def build() -> _runtime.Program:
        return assemble(
            problem,
            [Step(kernel, 1, geometry)],
            cycles=0,
            private_bytes=scratch,
            in_place=[role for role in roles if problem.is_out(problem.operands[role])],
            serves_class=request.is_for_class,
        )

    kind = "with its sizes compiled in" if is_hot else "for all sizes"
    story = f"It is small: one call to a kernel {kind}."
    cycles = 50 + costs.total_cycles(problem, problem.m * problem.n * max(problem.k, 1) / 16)
    return Candidate("small", cycles, build, lambda: [story])


def _product(problem: Problem, request: Request) -> tuple[Problem, MainKernel, int]:
    family, is_hot, a = request.family, request.is_hot, problem.factors[0]
    if _suits_dots(problem):
        return _dots(_turned_for_dots(problem), request)

    is_by_columns = problem.out.has_dense_columns and not problem.out.has_dense_rows
    if a.has_dense_columns if problem.n == 1 else is_by_columns:
        problem = problem.T
    if is_hot and 2 * _cycles(problem.T, request) < _cycles(problem, request):
        problem = problem.T
    formula, b = Formula.of(problem), problem.factors[1]
    tile = tiles.family_tile(family, formula)
    if is_hot:
        tile = tiles.shortened(family, tiles.fitted_tile(family, formula, problem), problem.m)
    elif problem.n == 1:
        tile = tile._replace(vectors=1, lanes=1)
    elif problem.m == 1:
        tile = tile._replace(rows=1)
    stages_b = (
        problem.n > 1 and not b.has_dense_rows and not (is_hot and problem.k <= UNROLLED_DEPTH)
    )
    scratch = _MOST_DEPTH * tile.width * formula.converted(formula.factors[1]).format.size
    kernel = Product(
        family,
        formula,
        Box(),
        tile,
        unroll=tiles.unroll_for(family, formula) if is_hot else 1,
        stages_b=stages_b,
    )
    return problem, kernel, scratch * stages_b


def _dots(problem: Problem, request: Request) -> tuple[Problem, MainKernel, int]:
    formula, a = Formula.of(problem), problem.factors[0]
    m, n = (x if request.is_hot or x == 1 else 8 for x in (problem.m, problem.n))
    if not (a.has_dense_rows or request.is_hot):
        m = min(m, FEW_LINES)
    tile = tiles.dot_tile(request.family, formula, m, n, request.is_hot)
    row_bytes = 0 if a.has_dense_rows else _MOST_DEPTH * a.dtype.itemsize
    kernel = Dots(request.family, formula, Box(), tile, staged_row_bytes=row_bytes)
    return problem, kernel, COPIED_LINES * row_bytes


def _cycles(problem: Problem, request: Request) -> float:
    formula, b = Formula.of(problem), problem.factors[1]
    tile = tiles.fitted_tile(request.family, formula, problem)
    staging = 0 if b.has_dense_rows else costs.copy_cycles(b, problem.k, problem.n, tile.lanes)
    return costs.tile_cycles(problem, tile, problem.k, formula) + staging


def _sum(problem: Problem, request: Request) -> tuple[Problem, MainKernel, int]:
    if problem.n == 1 or (problem.out.has_dense_columns and not problem.out.has_dense_rows):
        problem = problem.T
    formula, turned = Formula.of(problem), sums.turned_roles(problem)
    lanes = sums.lanes_for(request.family, formula, bool(turned))
    geometry = specialise.geometry_of(problem)
    if request.is_hot and (turned or any(x.row != problem.n * x.col for x in geometry.steps)):
        lanes = min(lanes, ceil_power_of_two(problem.n))
    kernel = Sum(
        request.family, formula, Box(), lanes, turned, _SUM_TILE if len(turned) > 1 else None
    )
    return problem, kernel, kernel.scratch_bytes
