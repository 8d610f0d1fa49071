"""The rate of square products against their size, for the plot."""

from typing import NamedTuple

import numpy as np

from ..._api.options import num_threads
from ..._api.tuning.timing import settle
from ..._core.settings import current_settings
from ..._cpu.machine.families import runnable_families
from ..shapes import Shape
from .cases import case_for
from .comparison import Effort, Track, compare
from .peak import peak_rate

DTYPE = "float64"
SIZES = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536)


class Rates(NamedTuple):
    """In GFLOP/s."""

    by_library: dict[str, dict[int, float]]  # and then by size
    peak: float
    was_crowded: bool


def measure(effort: Effort, track: Track, *, with_torch: bool) -> Rates:
    family = runnable_families()[current_settings().kernel]
    rates: dict[str, dict[int, float]] = {}
    peak, was_crowded = 0.0, False
    for size in track(SIZES, lambda size: f"for the plot: {size} square"):
        shape = Shape.product(size, size, size, DTYPE)
        result = compare(case_for(shape, "squares"), effort, with_torch=with_torch)
        was_crowded |= result.was_crowded
        for library, seconds in result.seconds.items():
            rates.setdefault(library, {})[size] = shape.flops() / seconds / 1e9
        settle()  # the peak is sampled throughout, so that a slow spell cannot lower it
        peak = max(peak, peak_rate(family, np.dtype(DTYPE), num_threads(), effort.span))
    return Rates(rates, peak / 1e9, was_crowded)
