"""NumPy's own `@`, run on gemmsmith."""

import contextlib
from collections.abc import Iterator

from numpy import matmul

from .. import _runtime
from .._core.stack import rehearse_moving
from .._core.with_blocks import Pause, block
from .planning import plan_or_decline


@block
def accelerate() -> Iterator[Pause]:
    """Runs `@` and `np.matmul` on gemmsmith wherever that should be quicker, until the block ends.

    The switch is process-wide: it reaches every thread and library, and blocks may nest or overlap.
    It does not reach `np.dot`, `np.tensordot` or `np.cov`.
    """
    rehearse_moving()  # NumPy's own frames leave little of a small stack
    _runtime.take_over_matmul(matmul, plan_or_decline)
    try:
        yield _paused
    finally:
        _runtime.give_back_matmul()


@contextlib.contextmanager
def _paused() -> Iterator[None]:
    _runtime.give_back_matmul()
    try:
        yield
    finally:
        _runtime.take_over_matmul(matmul, plan_or_decline)
