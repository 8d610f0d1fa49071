"""Estimates what NumPy would have taken for the calls that we took, by replaying the costliest.

A replay has the same dtypes, shapes and strides. A call that is too long or too large is cut down,
and its time scaled up. Meanwhile, no thread's calls are taken.
"""

import collections
import contextlib
from time import perf_counter

import numpy as np

from ..._core.operands import OUT, A, B
from .replay import numpy_alone, numpys_seconds
from .sites import Site
from .sketches import ArraySketch, Sketch
from .tallies import Tally

# The time for all replays: this share of the program's, within these bounds.
_SHARE, _MIN_SECONDS, _MAX_SECONDS = 0.25, 1.0, 5.0
_MIN_ALLOWANCE = 0.01

_Kind = tuple[str, Sketch]  # of call: the hook, and what it got


def numpys_times(taken: list[Tally], whole: float) -> dict[Tally, float]:
    """Takes them with most time first. One that nothing is known about is left out."""
    kinds: dict[_Kind, list[Tally]] = collections.defaultdict(list)
    for tally in taken:
        kinds[(tally.hook, tally.made) if tally.made else ("matmul", _as_matmul(tally))] += [tally]
    budget = min(max(_SHARE * whole, _MIN_SECONDS), _MAX_SECONDS)
    deadline, total = perf_counter() + budget, sum(x.seconds for x in taken) or 1
    # No dict is used among the replays: a built-in function's hash changes as its hook is lifted.
    queue, found = _in_turn(kinds), []
    with numpy_alone(), contextlib.suppress(KeyboardInterrupt):  # which only ends the replays
        for (hook, made), tallies in queue:
            if perf_counter() > deadline:
                break
            ours, steps = sum(x.seconds for x in tallies), sum(x.steps for x in tallies)
            allowance = max(_MIN_ALLOWANCE, budget / 2 * ours / total)
            # Made-up numbers may be singular, memory may be short, and the report must still come.
            with contextlib.suppress(Exception):
                if (each := numpys_seconds(hook, made, ours / steps, allowance)) is not None:
                    found += [(x, each * x.steps) for x in tallies]
    times = dict(found)
    return _by_their_lines(taken, times) | times


def _in_turn(kinds: dict[_Kind, list[Tally]]) -> list[tuple[_Kind, list[Tally]]]:
    """Each line gets a turn before any gets a second, since one may have thousands of shapes."""
    turns: collections.Counter[Site] = collections.Counter()
    ranked: list[tuple[int, int, _Kind]] = []
    for kind, (costliest, *_) in kinds.items():
        ranked.append((turns[costliest.site], len(ranked), kind))
        turns[costliest.site] += 1
    return [(kind, kinds[kind]) for *_, kind in sorted(ranked)]


def _by_their_lines(taken: list[Tally], times: dict[Tally, float]) -> dict[Tally, float]:
    """A shape that was not replayed is taken to gain as the others of its line did."""
    theirs: dict[tuple[Site, str], float] = collections.defaultdict(float)
    ours: dict[tuple[Site, str], float] = collections.defaultdict(float)
    for tally, seconds in times.items():
        theirs[tally.site, tally.hook] += seconds
        ours[tally.site, tally.hook] += tally.seconds
    ratios = {key: theirs[key] / seconds for key, seconds in ours.items() if seconds}
    return {x: x.seconds * ratios[x.site, x.hook] for x in taken if (x.site, x.hook) in ratios}


def _as_matmul(tally: Tally) -> Sketch:
    """For a call that reached us in a ufunc's inner loop, which sees no arguments."""
    assert tally.call
    arrays, memories = tally.call.arrays, {A: 0, B: int(not tally.call.a_is_b), OUT: 2}
    found = [(x, memory) for slot, memory in memories.items() if (x := arrays[slot])]
    sketches = [ArraySketch(x.dtype, x.shape, x.strides, memory) for x, memory in found]
    return Sketch(np.matmul, tuple(sketches))
