"""What the planner asks of an algorithm, what it offers, and the command list that it fills."""

import contextlib
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.call import DType
from .._core.dtypes import kind_of
from .._core.operands import SLOT_NAMES, Operands
from .._core.problem import Operand, Problem
from .._core.tuning_file import Choice
from .arguments import FULL_ALIGNMENT, NOWHERE, Argument, Base, Relative, encoded, operand_address
from .binding import address_of
from .driver import Device
from .handles import Handles

# An operand's slot indexes a command list's addresses. First come the call's operands, then this
# null address, and then those that `place` and `shifted` add.
NULL = len(SLOT_NAMES)
SCRATCH_ALIGNMENT = 256
NO_CHOICE = Choice("", "")


class DeviceRequest(NamedTuple):
    device: Device
    handles: Handles  # held here, so that a plan keeps them after its context has gone
    alignments: tuple[int, ...]  # of each operand's address, up to FULL_ALIGNMENT
    tf32: bool
    refused: frozenset[Hashable] = frozenset()  # choices that have failed to launch
    # The algorithm to use wherever it applies, by the caller's wish or else from the tuning file.
    choice: Choice = NO_CHOICE
    is_forced: bool = False

    def variant_of(self, algorithm: str, offered: Sequence[str]) -> str:
        """The variant that is asked for, or an empty string to let the algorithm choose."""
        name, variant = self.choice
        return variant if name == algorithm and variant in offered else ""

    def alignment(self, operand: Operand) -> int:
        """Of its first element. Slots past the call's operands are in scratch memory."""
        return self.alignments[operand.slot] if operand.slot < NULL else FULL_ALIGNMENT


class OnFailure(NamedTuple):
    """What to do if a library call returns a status other than zero."""

    fail: Callable[[int], None]  # raises
    choice: Hashable = None  # what the next plan must avoid, if the status is in `refusals`
    refusals: Sequence[int] = ()  # statuses after which another algorithm may still work


class CommandList:
    """The library calls that the C runtime repeats for every call of a plan.

    Filling it loads kernels, so the device must be current.
    The runtime reads `calls`, `scratch_bytes` and `lock`.
    """

    def __init__(self, request: DeviceRequest) -> None:
        self.device, self.handles, self._request = request.device, request.handles, request
        self.calls = b""
        self.scratch_bytes = 0
        self.lock: threading.Lock | None = None  # for calls that pass state through a shared object
        self.on_failure: list[OnFailure] = []  # one for each call
        self.notes: list[str] = []
        self.owned: list[Any] = []  # whatever the calls point to
        self._addresses = [*map(operand_address, range(NULL)), NOWHERE]
        self._scratch_in_use = 0

    @contextlib.contextmanager
    def with_slots(self, addresses: Operands[Relative]) -> Iterator[DeviceRequest]:
        """Points the slots at one step's operands, for a `with` block.

        Scratch memory that the step reserves is free again afterwards.
        """
        outer, in_use = self._addresses, self._scratch_in_use
        self._addresses = [*addresses, NOWHERE]
        yield self._request._replace(alignments=tuple(map(self._alignment_at, addresses)))
        self._addresses, self._scratch_in_use = outer, in_use

    def add_call(self, function: Any, arguments: Sequence[Argument], on_failure: OnFailure) -> None:
        self.calls += encoded(address_of(function), arguments)
        self.on_failure.append(on_failure)

    def address(self, operand: Operand | None) -> Relative:
        return self._addresses[operand.slot if operand else NULL]

    def alignment(self, operand: Operand) -> int:
        """Of its first element."""
        return self._alignment_at(self.address(operand))

    def _alignment_at(self, address: Relative) -> int:
        index = address.base - Base.FIRST_OPERAND
        of_base = self._request.alignments[index] if index >= 0 else FULL_ALIGNMENT
        return math.gcd(of_base, address.offset)

    def reserve(self, size: int) -> Relative:
        """Returns the address of a new scratch buffer."""
        start = self._scratch_in_use
        self._scratch_in_use += round_up(size, SCRATCH_ALIGNMENT)
        self.scratch_bytes = max(self.scratch_bytes, self._scratch_in_use)
        return Relative(Base.SCRATCH, start)

    def place(self, operand: Operand, size: int) -> Operand:
        """Gives scratch memory to an operand that has only a layout."""
        return self._at(operand, self.reserve(size))

    def shifted(self, operand: Operand, distance: int) -> Operand:
        """The same layout, starting `distance` bytes further on."""
        base, offset = self.address(operand)
        return self._at(operand, Relative(base, offset + distance))

    def _at(self, operand: Operand, address: Relative) -> Operand:
        self._addresses.append(address)
        return operand._replace(slot=len(self._addresses) - 1)


class Candidate(NamedTuple):
    """One way to run a problem. No kernel is compiled until `build` is called."""

    name: str
    seconds: float  # as estimated
    reason: str
    build: Callable[[CommandList], None]
    # The roles whose operands may still be read after the first write to `out`.
    late_readers: Sequence[int]
    # Those among them that may nevertheless be `out` itself, element for element.
    in_place: Sequence[int]


def accumulator(dtype: DType) -> DType:
    if dtype.kind in "iu":
        return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)
    return np.dtype(np.float32) if kind_of(dtype) == "f" and dtype.itemsize == 2 else dtype


def by_columns(dtype: DType, batch: Sequence[int], rows: int, cols: int) -> Operand:
    """The layout of a dense stack of column-major matrices, which has no memory yet."""
    size = dtype.itemsize
    steps = (size * rows * cols * math.prod(batch[axis + 1 :]) for axis in range(len(batch)))
    batch_steps = tuple(step * (count > 1) for step, count in zip(steps, batch, strict=True))
    return Operand(NULL, dtype, batch_steps, size, size * rows)


def like_out(dtype: DType, problem: Problem) -> Operand:
    """A dense layout whose matrices are in `out`'s storage order."""
    if runs_down(problem.out, problem.m, problem.n):
        return by_columns(dtype, problem.batch, problem.m, problem.n)
    return by_columns(dtype, problem.batch, problem.n, problem.m).T


def runs_down(operand: Operand, rows: int, cols: int) -> bool:
    """Whether neighbours in a column are closer in memory than neighbours in a row."""
    return cols == 1 or (rows > 1 and 0 < abs(operand.row) < (abs(operand.col) or math.inf))


def bytes_of(operand: Operand, problem: Problem, rows: int, cols: int) -> int:
    """For a layout with no negative stride."""
    return problem.span(operand, rows, cols)[1]


def floor_power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
