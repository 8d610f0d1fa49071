"""Which of NumPy's calls to take. No clock is read, so a program repeats its bits."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._cpu.machine.families import runnable_families

if TYPE_CHECKING:
    from .._core.call import Array, Call

# Libraries that are likely to beat us on dense floats, from this size on. Neither was measured:
# Accelerate has matrix units that we cannot use, and MKL is tuned for each of Intel's cores.
_WINNING_SIDES = {"accelerate": 32, "mkl": 128}
_USUAL_SIDE = 128
# A call may take 64 MiB a thread more than NumPy does. These leave room for the kernels' scratch.
_MAX_COPIED_BYTES = 20 << 20  # of each factor
MAX_WORKSPACE_BYTES = 40 << 20  # for a contraction's intermediate results


class Bounds(NamedTuple):
    """What the runtime needs of the policy, in the order of its Policy record."""

    blas_side: int  # a product with every size at least this is bulky
    # An inner loop must take the GIL to find a program, which is not worth fewer multiplications.
    min_loop_volume: int
    min_sum: int  # elements; NumPy is as quick on fewer, which stay in L1
    planned_sum: int  # NumPy adds this many elements of one shape before we plan for it
    min_lines: int  # a factor whose lines come in shorter runs is copied, to join them
    # Planning a contraction takes a few milliseconds. From so many multiplications on, NumPy takes
    # ten times that: in BLAS for a pair, and in einsum's own loop for more operands.
    planned_pair: int
    planned_einsum: int
    max_copied_bytes: int
    earning_einsum: int  # from here, the calls of one shape count together towards `planned_einsum`
    min_narrow_rows: int
    max_narrow_width: int  # beyond, NumPy's inner loop is long enough


def bounds() -> Bounds:
    return Bounds(
        blas_side=_winning_side() or _USUAL_SIDE,
        min_loop_volume=1 << 14,
        min_sum=1 << 10,
        planned_sum=1 << 20,
        min_lines=8,
        planned_pair=1 << 29,
        planned_einsum=1 << 22,
        max_copied_bytes=_MAX_COPIED_BYTES,
        earning_einsum=1 << 14,
        min_narrow_rows=128,
        max_narrow_width=32,
    )


def reason_to_leave(call: "Call") -> str | None:
    """It depends on no size but through `is_bulky`, so it holds for a whole bucket."""
    arrays = [x for x in call.arrays if x]
    if any(0 in x.shape for x in arrays):
        return "an empty array"
    if not call.is_bulky or arrays[0].dtype != arrays[1].dtype:
        return None
    return why_blas_wins(call.kernel) if all(map(_suits_blas, arrays)) else None


def why_blas_wins(kernel: int) -> str | None:
    """On large, dense floats."""
    if _winning_side():
        return f"NumPy's BLAS ({blas_name()}) is likely to be quicker"
    if runnable_families()[kernel].architecture is None:
        return "the generic kernels are likely to be slower than NumPy's BLAS"
    return None


@functools.cache
def blas_name() -> str:
    libraries = (np.show_config(mode="dicts") or {}).get("Build Dependencies", {})
    return str(libraries.get("blas", {}).get("name", "")).lower()


def _winning_side() -> int | None:
    return next((side for name, side in _WINNING_SIDES.items() if name in blas_name()), None)


def _suits_blas(array: "Array") -> bool:
    dtype, steps = array.dtype, array.strides[-2:]
    return dtype.itemsize in steps and min(steps) > 0 and dtype.char in "fdFD" and dtype.isnative
