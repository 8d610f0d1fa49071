"""Plans a search for nearest neighbours. No choice made here can change the answer."""

import math

from ..._core.call import Activation, Array, Call, Scale
from ..._core.operands import OUT, WEIGHTS, A, B, C
from ..._core.problem import Operand, Problem
from ..._core.search import Metric, product_dtype
from ..jit.records import AT_RUN_TIME
from ..jit.values import I64, ceil_div, ceil_power_of_two, round_up
from ..kernels.abi import UNKNOWN_BOX, Steps
from ..kernels.dots import Dots, DotTile
from ..kernels.formats import Format, format_of
from ..kernels.formula import Epilogue, Formula, Input, KeepBest
from ..kernels.microkernel import Microkernel
from ..kernels.prefetching import Prefetch
from ..kernels.search.layout import Method, Vectors
from ..kernels.search.shortlist import Keeping
from ..machine.model import Machine
from ..machine.tuned import LONGEST_TASK_CYCLES
from ..schedule.assembly import Image
from ..schedule.division import balanced, useful_threads
from ..schedule.search import Sweep, work_of
from ..schedule.strategy import Blocking, Cost, Strategy
from . import costs, instructions, tiles
from .algorithms.dots import lookahead_for, streaming_tile
from .planner import COMPILE_CYCLES, calls_until_hot
from .request import Request

_MAX_NARROW_POINTS = (1 << 32) - 1  # their indices fit beside a float32 in one word
_MAX_EXACT_WIDTH = (2**31 - 1) // 255**2


def image_for(metric: Metric, call: Call, request: Request) -> Image:
    """The call's inputs are the queries and the points, and its outputs the scores and indices."""
    (queries, points), (scores, indices) = call.inputs, call.outputs
    assert scores and indices
    problem = _problem(metric, queries, points, scores, indices)
    cycles = sum(_cycles(request.machine, problem))
    is_final = request.is_hot or cycles > COMPILE_CYCLES
    sweep = _sweep(metric, problem, request._replace(is_hot=is_final and request.may_specialise))
    calls = 0 if is_final else calls_until_hot(cycles)
    return Image(indices, work_of(sweep), calls_until_hot=calls)


def _problem(
    metric: Metric, queries: Array, points: Array, scores: Array, indices: Array
) -> Problem:
    """The product of the queries and the points. Its weights are the centre."""
    (m, width), dtype = queries.shape, product_dtype(queries.dtype, points.dtype)

    def operand(slot: int, x: Array) -> Operand:
        along = x.strides[1] if x.shape[1] > 1 else x.dtype.itemsize
        return Operand(slot, x.dtype, (), x.strides[0], along)

    centre = Operand(WEIGHTS, dtype, (), dtype.itemsize, 0) if metric is Metric.L2 else None
    return Problem(
        a=operand(A, queries),
        b=operand(B, points).T,
        c=operand(C, scores),
        bias=None,
        weights=centre,
        out=operand(OUT, indices),
        batch=(),
        m=m,
        n=points.shape[0],
        k=width,
        alpha=Scale.ONE,
        beta=Scale.ONE,
        activation=Activation.NONE,
        dtype=dtype,
        result=indices,
    )


def _cycles(machine: Machine, problem: Problem) -> tuple[float, float]:
    """For the product, and for the points that are admitted if they come in a random order."""
    m, n, width, k = problem.m, problem.n, problem.k, problem.result.shape[1]
    (queries, points), tuned = problem.factors, machine.tuned
    lanes = machine.family.vector_bytes // problem.dtype.itemsize
    product = m * n * (width + 2) / (lanes * tuned.core.multiply_pipes)
    streamed = (m * queries.dtype.itemsize + n * points.dtype.itemsize) * width
    hits = k * (1 + math.log(n / k)) if k > 1 else 1 + math.log(ceil_div(n, 4 * lanes))
    steps = width / lanes if points.has_dense_columns else width
    hit = tuned.search.hit_cycles * (1 + math.log2(k)) + tuned.core.latency * steps
    return product + streamed / tuned.memory.bytes_per_cycle, m * hits * hit


def _sweep(metric: Metric, problem: Problem, request: Request) -> Sweep:
    machine, (queries, points) = request.machine, problem.factors
    estimates, cycles = format_of(problem.dtype), _cycles(machine, problem)
    kernel = _kernel(metric, problem, request)
    if is_exact := kernel.formula.grouping is not None:
        problem = problem._replace(weights=None)
    threads = useful_threads(machine, sum(cycles), request.threads)
    blocking = _blocking(machine, problem, kernel, threads, cycles[1])
    strategy = Strategy("search", problem, kernel, blocking, Cost(sum(cycles)), list)

    def known_steps(x: Operand) -> Steps:
        return Steps(0, AT_RUN_TIME, x.col if x.has_dense_rows else AT_RUN_TIME)

    width = problem.k if request.is_hot else AT_RUN_TIME
    method = Method(
        *(metric, format_of(queries.dtype), format_of(points.dtype), estimates),
        _keeping(machine, problem),
        Vectors(width, known_steps(queries), known_steps(points.T)),
        is_exact,
        admits_best_first=problem.k >= machine.tuned.search.min_ordered_depth,
    )
    return Sweep(strategy, method, problem.result.shape[1], threads)


def _keeping(machine: Machine, problem: Problem) -> Keeping:
    assert problem.c
    score, k = format_of(problem.c.dtype).number, problem.result.shape[1]
    is_narrow = score.bits == 32 and problem.n <= _MAX_NARROW_POINTS
    lanes = machine.family.vector_bytes // I64.size
    can_sort = is_narrow and machine.family.masked_bits <= I64.bits
    is_sorted = can_sort and 1 < k <= lanes * machine.tuned.search.max_sorted_vectors
    return Keeping(score, 32 if is_narrow else 64, k == 1, lanes * is_sorted)


def _kernel(metric: Metric, problem: Problem, request: Request) -> Microkernel | Dots:
    """Few queries meet the points where they lie. For many, the points are packed."""
    machine, points, estimates = request.machine, problem.factors[1], format_of(problem.dtype)
    family, tuned, m = machine.family, machine.tuned.search, problem.m
    formula = Formula.of(problem)._replace(is_centred=metric is Metric.L2)
    formula = formula.with_operands(a=Input(estimates), c=Input(estimates), out=None)

    is_few = m <= tuned.max_dotted_rows and problem.k >= tuned.min_dotted_depth
    is_dotted = is_few and points.has_dense_columns
    exact = None if is_dotted else _in_integers(machine, problem, formula)
    if exact:
        family, formula = exact[0].family, exact[1]

    def with_sink(cols: int) -> Formula:
        sink = KeepBest(estimates, metric, ceil_power_of_two(cols))
        return formula._replace(epilogue=Epilogue((), sink))

    tile = tiles.family_tile(family, formula)
    # A panel of long points must be narrow, to stay in L2.
    strip_bytes = tile.lanes * problem.k * _term_bytes(problem, formula)
    while tile.vectors > 1 and tile.vectors * strip_bytes > machine.caches.l2:
        mr = min(2 * tile.mr, machine.tuned.tiles.max_mr)
        tile = tile._replace(mr=mr, vectors=tile.vectors // 2)
    is_too_wide = not exact and strip_bytes > machine.caches.l2
    if is_too_wide or is_dotted:
        dots = _dot_tile(request, m, tile.lanes)
        if costs.is_beyond_caches(machine, problem):
            dots = streaming_tile(machine, problem, dots)
        lookahead = lookahead_for(machine, problem, dots)
        return Dots(family, with_sink(dots.cols), UNKNOWN_BOX, dots, lookahead=lookahead)
    unroll = tiles.unroll_for(family, formula) if request.is_hot else 1
    prefetch = Prefetch(next_rows=int(request.is_hot and problem.k >= tuned.min_prefetched_depth))
    return Microkernel(family, with_sink(tile.nr), UNKNOWN_BOX, tile, unroll, prefetch=prefetch)


def _in_integers(
    machine: Machine, problem: Problem, formula: Formula
) -> tuple[Machine, Formula] | None:
    """For bytes, if the CPU multiplies pairs of int16. Exact sums need no centre."""
    are_bytes = all(x.dtype.kind in "iu" and x.dtype.itemsize == 1 for x in problem.factors)
    if not are_bytes or problem.k > _MAX_EXACT_WIDTH:
        return None
    pairs = formula.with_operands(a=Input(Format("i", 32)), weights=None)
    return instructions.in_pairs(machine, pairs._replace(is_centred=False))


def _term_bytes(problem: Problem, formula: Formula) -> int:
    return formula.grouping.element.size if formula.grouping else int(problem.dtype.itemsize)


def _dot_tile(request: Request, m: int, lanes: int) -> DotTile:
    """It leaves registers for one more row of sums, which holds the points' norms."""
    max_rows, cols = (4, 4) if request.machine.family.registers == 32 else (3, 2)
    rows = balanced(m, max_rows) if request.is_hot else min(ceil_power_of_two(m), max_rows)
    return DotTile(rows, 2 * cols if rows == 1 else cols, lanes)


def _blocking(
    machine: Machine, problem: Problem, kernel: Microkernel | Dots, threads: int, hit_cycles: float
) -> Blocking:
    tuned, m, n, k = machine.tuned.search, problem.m, problem.n, problem.result.shape[1]
    vector_bytes, l2 = problem.k * _term_bytes(problem, kernel.formula), machine.caches.l2
    if packs := isinstance(kernel, Microkernel):
        mr, nr, query_bytes = kernel.tile.mr, kernel.tile.nr, tuned.queries_l2_share * l2
        max_cols = min(int(tuned.points_l2_share * l2) // vector_bytes, tuned.max_cols)
    else:
        mr, nr, query_bytes = kernel.tile.rows, kernel.tile.cols, machine.tuned.dots.l2_share * l2
        max_cols = l2 // vector_bytes
    # Most hits come early, so rounds cannot spread them over several tasks.
    for_interrupts = int(2 * LONGEST_TASK_CYCLES * m / hit_cycles)
    max_rows = max(1, min(tuned.max_rows, int(query_bytes) // vector_bytes, for_interrupts))
    bands = ceil_div(m, max_rows)
    # Each band reads all the points again, and each slice fills shortlists of its own.
    if m >= threads * tuned.min_band_rows:
        bands = round_up(bands, threads)
    slices = max(1, min(ceil_div(threads, bands), n // (tuned.min_slice_ks * k)))
    rows = balanced(m, ceil_div(m, bands), min(mr, max_rows))
    cols = balanced(ceil_div(n, slices), max(nr, max_cols // nr * nr), nr)
    return Blocking(rows, cols, problem.k, slices=slices, packs_b=packs)
