"""Finds out, within a time budget, whether any challenger beats the default beyond noise."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .timing import Timed, best_seconds, rounds

_SPAN_SECONDS = 0.01
# The heats may use this share of the budget; the rest is kept for the final.
_HEATS_SHARE = 0.7
# The final is timed afresh, because the winner of many heats was probably lucky in them. Between
# equals, one wins 10 of 11 pairs in under 1% of finals.
_FINAL_PAIRS, _MAX_LOSSES = 11, 1
_MIN_GAIN = 1.03
_CALLS_BEFORE_THE_FINAL = 3  # the default twice, and one challenger

Entrant = Callable[[], Timed]  # compiles, and returns the call to time


class Budget(NamedTuple):
    seconds: float
    min_calls: int = 0  # stretches `seconds` to fit this many runs of the default

    def allows(self, call_seconds: float) -> bool:
        """Whether there is time for a verdict on calls that take this long."""
        needed = _final_seconds(call_seconds) + _CALLS_BEFORE_THE_FINAL * call_seconds
        return needed <= max(self.seconds, self.min_calls * max(call_seconds, _SPAN_SECONDS))

    def admits(self, call_seconds: float) -> bool:
        """For a challenger, however slow: only the default's time may stretch the budget."""
        return Budget(self.seconds).allows(call_seconds)


class Verdict(NamedTuple):
    winner: int  # 0 is the default
    seconds: float  # the winner's
    speedup: float  # over the default
    timed: int  # how many entrants ran
    is_decided: bool  # False: the budget was too short to tell


def race(entrants: Sequence[Entrant], budget: Budget, on_step: Callable[[], None]) -> Verdict:
    """The first entrant is the default; the others are tried in order while time lasts."""
    started = time.perf_counter()
    calls = {0: entrants[0]()}
    calls[0]()  # touches every page
    default_seconds = best_seconds(calls[0], _SPAN_SECONDS)
    allowed = max(budget.seconds, budget.min_calls * default_seconds)
    heats_end = started + min(_HEATS_SHARE * allowed, allowed - _final_seconds(default_seconds))

    best: dict[int, float] = {}
    for index in range(1, len(entrants)):
        if time.perf_counter() + default_seconds > heats_end:
            break
        calls[index] = entrants[index]()
        best[index] = best_seconds(calls[index], _SPAN_SECONDS)
        on_step()
    if not best:
        return Verdict(0, default_seconds, 1.0, 1, is_decided=False)

    field = sorted(best, key=best.__getitem__)
    while len(field) > 1 and time.perf_counter() + sum(map(best.__getitem__, field)) < heats_end:
        for index in field:
            best[index] = min(best[index], best_seconds(calls[index], _SPAN_SECONDS))
        field = sorted(field, key=best.__getitem__)[: (len(field) + 1) // 2]
        on_step()

    challenger = field[0]
    seconds, speedup = _final(calls[0], calls[challenger], on_step)
    if speedup < _MIN_GAIN:
        return Verdict(0, default_seconds, 1.0, len(calls), is_decided=True)
    return Verdict(challenger, seconds, speedup, len(calls), is_decided=True)


def _final_seconds(call_seconds: float) -> float:
    return 2 * _FINAL_PAIRS * max(call_seconds, _SPAN_SECONDS)


def _final(default: Timed, challenger: Timed, on_step: Callable[[], None]) -> tuple[float, float]:
    """The challenger's time and speed-up. The speed-up is 0 if it loses too often."""
    times, gains = [], []
    for pair in itertools.islice(rounds({0: default, 1: challenger}, _SPAN_SECONDS), _FINAL_PAIRS):
        times.append(pair[1])
        gains.append(pair[0] / pair[1])
        on_step()
        if sum(gain <= 1 for gain in gains) > _MAX_LOSSES:
            return min(times), 0.0
    return statistics.median(times), statistics.median(gains)
