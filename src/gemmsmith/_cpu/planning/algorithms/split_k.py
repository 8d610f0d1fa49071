"""A long k into a small result: threads share slices of k, whose sums are merged in order."""

from collections.abc import Iterator

from ...jit.values import ceil_div
from ...machine.hardware import LINE
from ...schedule.strategy import Rule, Strategy
from ..request import Request

_MAX_PARTIAL_BYTES = 32 << 20
_ENDLESS_DEPTH = 1 << 22  # one tile's whole sum would keep Ctrl-C waiting
_FOR_THREADS = Rule(0.95, "The result is too small to share among many threads, so k is split")


def strategies(whole: Strategy, request: Request) -> Iterator[Strategy]:
    """The same kernel, run on slices. For numbers, how many follows from the problem alone."""
    problem, blocking, tuned = whole.problem, whole.blocking, request.machine.tuned.split_k
    m, n, k, count = problem.m, problem.n, problem.k, problem.count
    widest = 8 * whole.kernel.formula.sums.parts  # a partial sum, in bytes
    fitting = _MAX_PARTIAL_BYTES // (count * m * n * widest + 2 * LINE)
    if not fitting:
        return
    small_beside_factors = tuned.results_share * k * (m + n) / (m * n)
    small_beside_work = whole.cycles / (tuned.cycles_per_partial * count * m * n)
    most = min(
        fitting,
        tuned.max_slices,
        ceil_div(tuned.max_stacked_slices, count),
        int(max(small_beside_factors, small_beside_work)),
        int(whole.cycles / count / request.machine.tuned.threads.min_cycles / 2),
        ceil_div(k, blocking.kc),
    )
    slices = 1 << max(most, 1).bit_length() - 1
    # Sharing out few_rows by columns would cut up the long rows that it lives on.
    is_long = k > 2 * max(m, n) or whole.name == "few_rows"
    is_scarce = count * m * n < tuned.ample_results and count < tuned.ample_stack and is_long
    is_needed = slices > 1 and (is_scarce or k > _ENDLESS_DEPTH)
    if problem.dtype.kind == "b":
        # Bools have no order to keep, and each slice has to find its own true terms.
        slices = min(slices, request.threads)

    one_more_task = request.machine.tuned.threads.task_overhead
    merging = (tuned.slowdown - 1) * whole.cycles + one_more_task
    cost = whole.cost._replace(stalls=whole.cost.stalls + merging * (not is_needed))
    yield in_slices(whole._replace(cost=cost), slices, _FOR_THREADS if is_needed else Rule())


def in_slices(whole: Strategy, slices: int, rule: Rule) -> Strategy:
    def story() -> list[str]:
        merging = f"k is cut into at most {slices} slices, whose sums are added in a fixed order."
        return [merging, *whole.story()]

    return whole._replace(
        name="split_k",
        blocking=whole.blocking._replace(slices=slices),
        story=story,
        variant=f"{whole.name} {whole.variant}".strip(),
        rule=rule,
    )
