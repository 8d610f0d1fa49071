"""A long k into a small result: threads share slices of k, whose sums are merged in order."""

from ..division import CYCLES_PER_THREAD
from ..jit.values import ceil_div
from ..strategy import Strategy

_MOST_SLICES = 64
_PARTIAL_BYTES = 32 << 20
# A result with this many tiles or more gives the threads enough to share without splitting k.
_AMPLE_RESULT = 256 * 256
_ENDLESS_DEPTH = 1 << 22  # one tile's whole sum would keep Ctrl-C waiting


def split(whole: Strategy) -> Strategy | None:
    """The same kernel, run on slices. Their number follows from the problem alone."""
    problem, blocking = whole.problem, whole.blocking
    m, n, k = problem.m, problem.n, problem.k
    results = problem.count * m * n
    fitting = _PARTIAL_BYTES // (results * 16 + 128)
    if not fitting:
        return None
    # Writing and merging the partial results should cost a few percent of reading the factors.
    repaid = k * (m + n) // (64 * m * n)
    worthwhile = int(whole.cycles / problem.count / CYCLES_PER_THREAD / 2)
    most = min(_MOST_SLICES, fitting, repaid, worthwhile, ceil_div(k, blocking.depth))
    slices = 1 << max(most, 1).bit_length() - 1
    # Sharing out few_rows by columns would cut up the long rows that it lives on.
    is_long = k > 2 * max(m, n) or whole.name == "few_rows"
    is_scarce = results < _AMPLE_RESULT and problem.count < 8 and is_long
    is_needed = slices > 1 and (is_scarce or k > _ENDLESS_DEPTH)

    def story() -> list[str]:
        merging = f"k is cut into at most {slices} slices, whose sums are added in a fixed order."
        return [merging, *whole.story()]

    return whole._replace(
        name="split_k",
        blocking=blocking._replace(slices=slices),
        # No quicker on one thread, but otherwise threads would each read all of one factor.
        cycles=whole.cycles * 0.95 if is_needed else whole.cycles * 1.05 + 500,
        story=story,
        variant=f"{whole.name} {whole.variant}".strip(),
    )
