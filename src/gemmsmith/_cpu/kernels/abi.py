"""The records that kernels read. Frame and Geometry are repeated in the C runtime's header."""

from typing import Any, NamedTuple

from ..jit.records import AT_RUN_TIME


class Scalar(NamedTuple):
    real: Any = AT_RUN_TIME
    imag: Any = AT_RUN_TIME
    whole: Any = AT_RUN_TIME


class Frame(NamedTuple):
    """What changes from call to call: addresses and scalars."""

    a: Any = AT_RUN_TIME
    b: Any = AT_RUN_TIME
    c: Any = AT_RUN_TIME
    bias: Any = AT_RUN_TIME
    weights: Any = AT_RUN_TIME
    out: Any = AT_RUN_TIME
    shared: Any = AT_RUN_TIME  # scratch that all threads see
    alpha: Scalar = Scalar()
    beta: Scalar = Scalar()

    @property
    def addresses(self) -> tuple[Any, ...]:
        """By role."""
        return self[:6]

    def moved_to(self, addresses: list[Any]) -> "Frame":
        return Frame._make((*addresses, *self[6:]))


class Steps(NamedTuple):
    """Strides in bytes."""

    batch: Any = AT_RUN_TIME
    row: Any = AT_RUN_TIME
    col: Any = AT_RUN_TIME


class Geometry(NamedTuple):
    count: Any = AT_RUN_TIME
    m: Any = AT_RUN_TIME
    n: Any = AT_RUN_TIME
    k: Any = AT_RUN_TIME
    a: Steps = Steps()
    b: Steps = Steps()
    c: Steps = Steps()
    bias: Steps = Steps()
    weights: Steps = Steps()
    out: Steps = Steps()

    @property
    def steps(self) -> tuple[Steps, ...]:
        return self[4:]


class Box(NamedTuple):
    """The part of a problem that one kernel call works on.

    A kernel that knows every field after the geometry can be given a bare Geometry.
    """

    geometry: Geometry = Geometry()
    resumes: Any = 0  # earlier terms of the sums wait in `partial`
    finishes: Any = 1  # the sums are complete and go to `out`, not to `partial`
    partial: Any = 0
    partial_steps: Steps = Steps(0, 0, 0)
    panel: Any = 0  # bytes from one panel of a packed b to the next
    diagonal: Any = 0  # the box's first row less its first column


UNKNOWN_BOX = Box(
    Geometry(), AT_RUN_TIME, AT_RUN_TIME, AT_RUN_TIME, Steps(), AT_RUN_TIME, AT_RUN_TIME
)
