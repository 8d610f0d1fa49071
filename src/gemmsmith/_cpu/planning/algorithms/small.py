"""Small problems: one kernel call, shared by every size until a size has earned its own plan.

The shared program may depend on no more than the class that the C entry works out: the dtypes,
which strides are zero or one element, whether m or n is one, and the `SizeClass`. A later plan
must add each sum's terms in the same order.
"""

from ...._core.call import SizeClass
from ...._core.operands import A, C
from ...._core.problem import Problem
from ...jit.values import ceil_power_of_two
from ...kernels.abi import Box
from ...kernels.dots import Dots
from ...kernels.formula import Formula
from ...kernels.microkernel import Microkernel
from ...kernels.sum import Sum
from ...machine.model import Machine
from ...machine.tuned import KERNELS
from ...schedule.assembly import Step, Work
from ...schedule.geometry import general_geometry, geometry_of
from ...schedule.strategy import Cost, MainKernel, Strategy
from .. import costs, tiles
from ..bucket_bounds import BOUNDS
from ..request import Candidate, Request
from . import sums


def is_tiny(machine: Machine, problem: Problem) -> bool:
    """Whether it is too short for packing or threads ever to help."""
    if problem.b and problem.k > 4 and machine.shares_sets(problem.b.row):
        return False
    m, n = (max(x, 4) for x in (problem.m, problem.n))  # a vector's product waits for its loads
    multiplies = 4 if problem.dtype.kind == "c" else 1
    terms = max(problem.k, BOUNDS.store_volume)
    return problem.count * m * n * terms * multiplies <= BOUNDS.tiny_volume


def keeps_bits(problem: Problem, request: Request, strategy: Strategy) -> bool:
    """Whether the strategy gives the same bits as the program of the problem's class."""
    kernel, blocking = strategy.kernel, strategy.blocking
    if problem.b is None or not kernel.formula.sums.is_float:
        return True
    if blocking.slices or blocking.kc < problem.k or kernel.formula.grouping:
        return False
    if request.size_class is not SizeClass.SMALL_DOTS:
        return not isinstance(kernel, Dots)
    first = Formula.of(_oriented_for_dots(problem))
    return isinstance(kernel, Dots) and kernel.tile.lanes == tiles.full_lanes(kernel.family, first)


def _oriented_for_dots(problem: Problem) -> Problem:
    """So that a vector, or the factor to be copied, is a."""
    return problem.T if problem.n == 1 or not problem.factors[1].has_dense_columns else problem


def candidate(problem: Problem, request: Request) -> Candidate:
    if problem.b is None:
        problem, kernel, scratch = _sum(problem, request)
    elif request.size_class is SizeClass.SMALL_DOTS:
        problem, kernel, scratch = _dots(_oriented_for_dots(problem), request)
    else:
        problem, kernel, scratch = _product(problem, request)
    geometry = geometry_of(problem)
    known = geometry if request.is_hot else general_geometry(problem, kernel.traits)
    kernel = kernel._replace(known=Box(known))

    addends = (C,) if problem.b else (A, C)
    in_place = [role for role in addends if problem.is_out(problem.operands[role])]
    work = Work([Step(kernel, 1, geometry)], private_bytes=scratch, in_place=in_place)
    kind = "with its sizes compiled in" if request.is_hot else "for all sizes"
    story = f"It is small: one call to a kernel {kind}."
    core = request.machine.tuned.core
    each = Cost(problem.m * problem.n * max(problem.k, 1) / core.small_multiplies_per_cycle)
    cycles = core.small_call_overhead + costs.of_stack(request.machine, problem, each).cycles
    return Candidate(
        "small", problem, cycles, lambda: work, lambda: [story], is_template=request.is_for_class
    )


def _product(problem: Problem, request: Request) -> tuple[Problem, MainKernel, int]:
    machine, is_hot, a = request.machine, request.is_hot, problem.factors[0]
    is_by_columns = problem.out.has_dense_columns and not problem.out.has_dense_rows
    if a.has_dense_columns if problem.n == 1 else is_by_columns:
        problem = problem.T
    if is_hot and machine.tuned.tiles.transposing_gain * _cycles(machine, problem.T) < _cycles(
        machine, problem
    ):
        problem = problem.T
    formula, b = Formula.of(problem), problem.factors[1]
    tile = tiles.family_tile(machine.family, formula)
    if is_hot:
        fitted = tiles.fitted_tile(machine, formula, problem)
        tile = tiles.for_small_matrices(machine, fitted, problem.m)
    elif problem.n == 1:
        tile = tile._replace(vectors=1, lanes=1)
    elif problem.m == 1:
        tile = tile._replace(mr=1)
    is_in_registers = is_hot and problem.k <= KERNELS.unrolled_depth
    stages_b = problem.n > 1 and not b.has_dense_rows and not is_in_registers
    kernel = Microkernel(
        *(machine.family, formula, Box(), tile),
        unroll=tiles.unroll_for(machine.family, formula) if is_hot else 1,
        stages_b=stages_b,
    )
    return problem, kernel, BOUNDS.small_depth * tile.nr * formula.packed_b.size * stages_b


def _dots(problem: Problem, request: Request) -> tuple[Problem, MainKernel, int]:
    family, formula, a = request.machine.family, Formula.of(problem), problem.factors[0]
    m, n = (x if request.is_hot or x == 1 else BOUNDS.some_lines for x in (problem.m, problem.n))
    if not (a.has_dense_rows or request.is_hot):
        m = min(m, BOUNDS.few_lines)
    tile = tiles.dot_tile(request.machine, formula, m, n, request.is_hot)
    row_bytes = 0 if a.has_dense_rows else BOUNDS.small_depth * a.dtype.itemsize
    kernel = Dots(family, formula, Box(), tile, staged_row_bytes=row_bytes)
    return problem, kernel, BOUNDS.copied_lines * row_bytes


def _cycles(machine: Machine, problem: Problem) -> float:
    formula, b = Formula.of(problem), problem.factors[1]
    tile = tiles.fitted_tile(machine, formula, problem)
    cycles = costs.tile_cycles(machine, problem, tile, problem.k, formula)
    if not b.has_dense_rows:
        cycles += costs.copy_cycles(machine, b, problem.k, problem.n, tile.lanes)
    return cycles


def _sum(problem: Problem, request: Request) -> tuple[Problem, MainKernel, int]:
    if problem.n == 1 or (problem.out.has_dense_columns and not problem.out.has_dense_rows):
        problem = problem.T
    machine, formula, transposed = (
        request.machine,
        Formula.of(problem),
        sums.transposed_roles(problem),
    )
    lanes = sums.lanes_for(machine, formula, bool(transposed))
    is_one_row = all(x.row == problem.n * x.col for x in geometry_of(problem).steps)
    if request.is_hot and (transposed or not is_one_row):
        lanes = min(lanes, ceil_power_of_two(problem.n))
    tile = machine.tuned.sums.small_tile if len(transposed) > 1 else None
    kernel = Sum(machine.family, formula, Box(), lanes, transposed, tile)
    return problem, kernel, kernel.scratch_bytes
