"""NumPy's own `@`, run on gemmsmith."""

import contextlib
from collections.abc import Iterator

from numpy import matmul

from .. import _runtime
from .planning import plan_or_decline


@contextlib.contextmanager
def accelerate() -> Iterator[None]:
    """Runs `@` and `np.matmul` on gemmsmith wherever that should be quicker, until the block ends.

    The switch is process-wide: it reaches every thread and library, and blocks may nest or overlap.
    It does not reach `np.dot`, `np.tensordot` or `np.cov`.
    """
    _runtime.take_over_matmul(matmul, plan_or_decline)
    try:
        yield
    finally:
        _runtime.give_back_matmul()
