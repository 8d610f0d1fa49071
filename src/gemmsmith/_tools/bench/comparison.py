"""Checks a case's result against NumPy's, then times it beside the peers."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ..._api import payback
from ..._api.options import num_threads
from ..._api.tuning.timing import Timed, best_seconds, median_seconds, settle
from ..._core.dtypes import kind_of
from .cases import Case
from .contests import Contest
from .peak import is_crowded
from .peers import NUMPY, OURS, TORCH, torch

Item = TypeVar("Item")

# Within this factor, a difference is as likely to be noise.
LEVEL = 1.03
_UNTRANSPOSED = "untransposed"
_TOLERANCES = {2: 2e-2, 4: 2e-4}  # by bytes in a real; anything wider has 1e-11


class Track(Protocol):
    """Iterates, showing progress."""

    def __call__(self, items: Sequence[Item], label: Callable[[Item], str]) -> Iterable[Item]: ...


class Effort(NamedTuple):
    rounds: int
    span: float  # seconds for each library in a round
    warm_up: float  # a shape that keeps running gets its sizes compiled in


USUAL_EFFORT = Effort(rounds=3, span=0.02, warm_up=0.25)


class Result(NamedTuple):
    group: str
    case: str
    seconds: dict[str, float]  # by library
    agrees: bool
    over_untransposed: float | None = None
    was_crowded: bool = False  # peers that wait at barriers then lose far more than we do

    def speedup(self, peer: str | None = None) -> float:
        """Over the given peer, or else over the quickest."""
        peers = [peer] if peer else [name for name in self.seconds if name != OURS]
        return min(self.seconds[name] for name in peers) / self.seconds[OURS]

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "speedup": self.speedup()}


@np.errstate(over="ignore")  # long sums of halves do
def compare(case: Case, effort: Effort, *, with_torch: bool) -> Result:
    contest = case.prepare()
    is_right = agrees(contest)
    with payback.waived():
        best_seconds(contest.ours, effort.warm_up)
    calls = {OURS: contest.ours, NUMPY: _quickest(contest.numpy, effort)}
    if with_torch and torch():
        with contextlib.suppress(RuntimeError, TypeError):  # it lacks some dtypes
            call = _quickest(contest.torch(), effort)
            call()
            calls[TORCH] = call
    if contest.untransposed:
        calls[_UNTRANSPOSED] = contest.untransposed
        contest.untransposed()
    is_threaded = num_threads() > 1
    seconds = median_seconds(calls, effort.rounds, effort.span, settles=is_threaded)
    if is_threaded:
        settle()
    was_crowded = is_threaded and is_crowded(num_threads())
    untransposed = seconds.pop(_UNTRANSPOSED, None)
    ratio = untransposed and seconds[OURS] / untransposed
    return Result(case.group, case.name, seconds, is_right, ratio, was_crowded)


def _quickest(spellings: list[Timed], effort: Effort) -> Timed:
    if len(spellings) == 1:
        return spellings[0]
    return min(spellings, key=lambda call: best_seconds(call, effort.span))


def agrees(contest: Contest) -> bool:
    theirs = np.asarray(contest.numpy[0]())
    expected = theirs.copy()
    theirs[...] = 0  # this may be our `out` too, which must not hold the answer already
    actual = np.asarray(contest.ours())
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if kind_of(expected.dtype) not in "fc" or np.array_equal(actual, expected):
        return np.array_equal(actual, expected)
    # NumPy's own long float32 sums drift, so a difference is put to double precision.
    return _is_close(actual, expected) or bool(
        contest.in_double and _is_close(actual, contest.in_double())
    )


def _is_close(actual: np.ndarray, expected: Any) -> bool:
    tolerance = _TOLERANCES.get(actual.real.dtype.itemsize, 1e-11)
    x, y = (np.asarray(z, np.promote_types(z.dtype, np.float32)) for z in (actual, expected))
    scale = np.abs(y).max(where=np.isfinite(y), initial=1)
    return np.allclose(x, y, rtol=0, atol=tolerance * float(scale))
