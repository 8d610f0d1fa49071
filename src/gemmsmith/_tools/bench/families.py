"""Each kernel family against its own peak, on one thread."""

import itertools
from typing import Any, NamedTuple

from ..._api.options import options
from ..._api.tuning.timing import Timed, rounds
from ..._cpu.machine.families import Family
from ..shapes import Shape
from ..words import parse_dtype
from .comparison import agrees
from .contests import contest_for
from .peak import Burst

DTYPES = ("float64", "float32")
SIZE = 1024
MIN_SHARE = 0.75
_ROUNDS, _SPAN_SECONDS = 5, 0.05


class Share(NamedTuple):
    family: str
    case: str
    gflops: float
    peak_gflops: float
    agrees: bool

    @property
    def share(self) -> float:
        return self.gflops / self.peak_gflops

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "share": self.share}


def measure(family: Family, shape: Shape) -> Share:
    """The product and the peak take turns, so that both meet the same clock speeds."""
    contest, burst = contest_for(shape), Burst.of(family, parse_dtype(shape.dtype), 1_000_000)
    with options(threads=1, kernel=family.name):
        is_right = agrees(contest)
        calls: dict[str, Timed] = {"product": contest.ours, "peak": burst.run}
        times = list(itertools.islice(rounds(calls, _SPAN_SECONDS), _ROUNDS))
    product, peak = (min(each[name] for each in times) for name in calls)
    return Share(
        family.name, str(shape), shape.flops() / product / 1e9, burst.flops / peak / 1e9, is_right
    )
