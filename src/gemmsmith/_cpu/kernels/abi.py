"""The records that kernels read. The C runtime's header is generated from them."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

from ..._core.operands import Operands
from ..jit.records import AT_RUN_TIME


class Scalar(NamedTuple):
    real: Any = AT_RUN_TIME
    imag: Any = AT_RUN_TIME
    whole: Any = AT_RUN_TIME  # for integer results, wrapped to 64 bits


class Frame(NamedTuple):
    """What changes from call to call: addresses and scalars."""

    addresses: Operands[Any] = Operands.filled(AT_RUN_TIME)  # by role
    shared: Any = AT_RUN_TIME  # scratch that all threads see
    alpha: Scalar = Scalar()
    beta: Scalar = Scalar()


class Steps(NamedTuple):
    """Strides in bytes."""

    batch: Any = AT_RUN_TIME
    row: Any = AT_RUN_TIME
    col: Any = AT_RUN_TIME


NO_STEPS = Steps(0, 0, 0)


class Geometry(NamedTuple):
    """A stack of `count` products of m x k by k x n."""

    count: Any = AT_RUN_TIME
    m: Any = AT_RUN_TIME
    n: Any = AT_RUN_TIME
    k: Any = AT_RUN_TIME
    steps: Operands[Steps] = Operands.filled(Steps())

    @property
    def sizes(self) -> tuple[Any, Any, Any, Any]:
        return self.count, self.m, self.n, self.k

    def with_steps(self, **steps: Steps) -> Self:
        return self._replace(steps=self.steps._replace(**steps))


class Box(NamedTuple):
    """The part of a problem that one kernel call works on.

    A kernel that has every field after the geometry compiled in can be given only a Geometry.
    """

    geometry: Geometry = Geometry()
    resumes: Any = 0  # earlier terms of the sums wait in `partial`
    finishes: Any = 1  # the sums are complete and go to `out`, not to `partial`
    partial: Any = 0
    partial_steps: Steps = NO_STEPS
    panel: Any = 0  # bytes from one panel of a packed b to the next
    diagonal: Any = 0  # the box's first row less its first column


UNKNOWN_BOX = Box(
    Geometry(), AT_RUN_TIME, AT_RUN_TIME, AT_RUN_TIME, Steps(), AT_RUN_TIME, AT_RUN_TIME
)


class Stack(NamedTuple):
    """Of a factorization. The runtime fills it in at each call, so one program serves any stack.

    An `OuterAxis` follows for each axis, slowest first, with the inputs' strides. The results
    are dense.
    """

    count: Any = AT_RUN_TIME
    axis_count: Any = AT_RUN_TIME
    has_deferred: Any = AT_RUN_TIME  # a kernel sets it when it leaves a matrix to LAPACK


class ShortRows(NamedTuple):
    """Of a narrow array. The runtime fills it in at each call."""

    count: Any = AT_RUN_TIME
    column_step: Any = AT_RUN_TIME  # of the operand that is a column, in bytes
    has_deferred: Any = AT_RUN_TIME  # a kernel sets it if NumPy must redo the call


class Base(IntEnum):
    """The entries of a contraction's table of addresses. Its operands follow the last."""

    NULL = 0
    TABLE = 1  # the table itself
    RESULT = 2
    WORKSPACE = 3  # for intermediate results
    PRIVATE = 4  # for those of a slice; only the thread that runs it knows where
    ONES = 5  # the words of `ONES`, which end the program's own
    FIRST_OPERAND = 6


# The bits of the number one: as any integer, float64, float32, float16 and bfloat16.
ONES = 1, 0x3FF << 52, 0x7F << 23, 0xF << 10, 0x7F << 7


class Traits(NamedTuple):
    """What a kernel tells the schedule about itself."""

    is_lower: bool = False  # needs only the blocks on and below the diagonal
    is_wide: bool = False  # keeps partial sums in float64
    reads_panels: bool = False  # b must be packed
    broadcasts_a: bool = False  # reads a an element at a time, so its strides change no code
    aligns_results: bool = True  # a vector of results starts at a multiple of its length
    runs_across_stack: bool = False  # its vectors hold one element of several products
    swaps_transpose: bool = False  # an input may be the transpose of `out`
