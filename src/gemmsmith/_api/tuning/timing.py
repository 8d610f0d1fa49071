"""Timing calls against each other on a machine whose speed drifts."""

import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

Timed = Callable[[], object]
Key = TypeVar("Key")

# Long enough that reading the clock costs nothing, and short enough to fit between interrupts.
_BATCH_SECONDS = 1e-3
# A scheduler tick, which is how often other threads' CPU time is counted.
_TICK_SECONDS = 0.01
_MAX_TICKS = 30


def best_seconds(call: Timed, span: float) -> float:
    """The quickest that one call runs in about `span` seconds. It runs at least once."""
    timer = timeit.Timer(call)
    deadline = time.perf_counter() + span
    best = timer.timeit(1)
    while time.perf_counter() + best < deadline:
        calls = 1 + int(_BATCH_SECONDS / max(best, 1e-8))
        best = min(best, timer.timeit(calls) / calls)
    return best


def settle() -> None:
    """Waits for thread pools to stop spinning, so that one library cannot slow the next."""
    for _ in range(_MAX_TICKS):
        before = time.process_time()
        time.sleep(_TICK_SECONDS)
        if time.process_time() - before < _TICK_SECONDS / 4:
            return


def rounds(
    calls: Mapping[Key, Timed], span: float, *, settles: bool = False
) -> Iterator[dict[Key, float]]:
    """Times each call in turn, for ever. The order alternates, so that drift favours none."""
    order = list(calls)
    while True:
        times = {}
        for key in order:
            if settles:
                settle()
            times[key] = best_seconds(calls[key], span)
        yield times
        order.reverse()


def median_seconds(
    calls: Mapping[Key, Timed], count: int, span: float, *, settles: bool = False
) -> dict[Key, float]:
    """Each call's median over `count` rounds."""
    timer = rounds(calls, span, settles=settles)
    times = [next(timer) for _ in range(count)]
    return {key: statistics.median(each[key] for each in times) for key in calls}
