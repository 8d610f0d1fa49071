"""Products that nobody chose, to find the shapes that lose."""

import math
import random
from collections.abc import Sequence

from ..shapes import Shape
from .cases import case_for
from .comparison import Effort, Result, Track, compare

LARGEST = 4000
LOSS = 0.95
BLAS_DTYPES = ("float32", "float64", "complex64", "complex128")
_FIRST_LOOK = Effort(rounds=2, span=0.005, warm_up=0.01)
_SECOND_LOOK = Effort(rounds=5, span=0.03, warm_up=0.3)


def shapes(count: int, seed: int, dtypes: Sequence[str] = BLAS_DTYPES) -> list[Shape]:
    """A longer list begins with the shorter one."""
    draw = random.Random(seed).random  # the one method that keeps its sequence in every Python

    def shape() -> Shape:
        m, n, k = (int(math.exp(draw() * math.log(LARGEST + 1))) for _ in range(3))
        dtype = dtypes[int(draw() * len(dtypes))]
        letters = "NTC" if "complex" in dtype else "NT"
        a, b, out = (x[int(draw() * len(x))] for x in (letters, letters, ("", "T")))
        return Shape.product(m, n, k, dtype, a + b + out)

    return [shape() for _ in range(count)]


def run(problems: list[Shape], track: Track) -> list[Result]:
    """Worst first. A loser is timed again for longer, and the second time stands."""
    results = {x: _timed(x, _FIRST_LOOK) for x in track(problems, str)}
    losers = [shape for shape, x in results.items() if x.agrees and x.speedup() < LOSS]
    for shape in track(losers, lambda shape: f"again: {shape}"):
        results[shape] = _timed(shape, _SECOND_LOOK)
    return sorted(results.values(), key=lambda x: (x.agrees, x.speedup()))


def _timed(shape: Shape, effort: Effort) -> Result:
    return compare(case_for(shape, "random"), effort, with_torch=False)
