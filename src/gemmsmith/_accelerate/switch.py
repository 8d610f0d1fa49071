"""`gs.accelerate`"""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from .. import _runtime
from .._core.stack import rehearse_moving
from .._core.with_blocks import Pause, block
from . import contractions, deferred, float_errors, interception, misses, policy
from .tall.hooks import follow_switch


@block
def accelerate() -> Iterator[Pause]:
    """Runs NumPy's products on gemmsmith wherever that should be quicker, until the block ends.

    It reaches `@`, `dot`, `tensordot`, `einsum` and their like, sums such as `a.T + b`, arithmetic
    on narrow arrays, and factorizations of stacks and of tall matrices. The switch is process-wide:
    it reaches every thread and library, and blocks may nest or overlap.
    """
    _prepare()
    try:
        _runtime.take_over_numpy()  # a timeout can arrive as it returns, and no sooner
        follow_switch()
        yield _paused
    finally:
        _runtime.give_back_numpy()
        follow_switch()


@functools.cache
def _prepare() -> None:
    rehearse_moving()  # NumPy's own frames leave little of a small stack
    _runtime.set_policy(
        misses.program_or_decline,
        contractions.contract_or_decline,
        deferred.finish,
        (
            float_errors.heeded_errors,
            float_errors.product_errors,
            float_errors.matmul_errors,
            float_errors.sum_errors,
        ),
        (np.maximum, np.minimum),
        policy.bounds(),
    )
    _runtime.set_notation_parser(misses.labels_or_none)
    interception.find_hooks()


@contextlib.contextmanager
def _paused() -> Iterator[None]:
    _runtime.give_back_numpy()
    try:
        follow_switch()
        yield
    finally:
        _runtime.take_over_numpy()
        follow_switch()
