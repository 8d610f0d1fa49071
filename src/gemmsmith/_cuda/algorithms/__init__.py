"""One module for each way to run a problem on a GPU.

Each has a `NAME`, a `candidate` function, and the `VARIANTS` that tuning may ask it for.
"""

from collections.abc import Iterator, Sequence

from ..._core.tuning_file import Choice
from . import cublaslt, dot, elementwise, geam, nest

ALGORITHMS = (geam, elementwise, dot, cublaslt, nest)
NAMES = tuple(x.NAME for x in ALGORITHMS)


def choices(names: Sequence[str] = NAMES) -> Iterator[Choice]:
    """What tuning may try: each of these algorithms as it comes, and then their variants."""
    variants = {x.NAME: x.VARIANTS for x in ALGORITHMS}
    yield from (Choice(name, "") for name in names)
    yield from (Choice(name, variant) for name in names for variant in variants.get(name, ()))
