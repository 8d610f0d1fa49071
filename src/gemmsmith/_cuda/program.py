"""What the plan cache holds for a call on a GPU, and the C runtime launches."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from .._core.axes import overlaps_itself
from .._core.call import Array
from . import driver
from .draft import Draft, Request
from .handles import current_handles
from .libraries import Allocator, Library
from .words import packed


class Placement(NamedTuple):
    """What a plan may know of where the operands lie."""

    library: Library
    request: Request
    twins: tuple[int, ...]  # for each operand of a contraction, the first at the same address

    @classmethod
    def from_runtime(cls, description: tuple[Any, ...]) -> Self:
        library, index, tf32, pairs = description
        alignments, twins = zip(*pairs, strict=True)
        device = driver.device(index)
        return cls(library, Request(device, current_handles(device), alignments, bool(tf32)), twins)


class Schedule(abc.ABC):
    """The launches for a call. Everything here needs the device to be current.

    The C runtime runs `direct`, or `apart` if one of the `hazards` overlaps `out`.
    """

    def __init__(self, request: Request, result: Array | None, hazards: int) -> None:
        self.request, self.hazards = request, hazards
        self._overlaps_itself = bool(result and 0 not in result.shape and overlaps_itself(result))

    @property
    @abc.abstractmethod
    def algorithm(self) -> str: ...

    @property
    @abc.abstractmethod
    def seconds(self) -> float:
        """As estimated."""

    @abc.abstractmethod
    def algorithms(self) -> list[str]:
        """All that apply."""

    @abc.abstractmethod
    def build(self, draft: Draft) -> None: ...

    @abc.abstractmethod
    def build_apart(self, draft: Draft) -> None:
        """For an `out` that overlaps an input or itself: compute in scratch, then copy."""

    @functools.cached_property
    def direct(self) -> Draft:
        if self._overlaps_itself:
            return self.apart
        self.build(draft := Draft(self.request))
        return draft

    @functools.cached_property
    def apart(self) -> Draft:
        self.build_apart(draft := Draft(self.request))
        draft.notes.append("The result is computed in scratch memory and then copied to out.")
        return draft


class Program:
    """The C runtime reads `switch`, `new_result` and `schedule`, and calls `recover`."""

    def __init__(
        self,
        make_schedule: Callable[[Request], Schedule],
        request: Request,
        new_result: Allocator | None,
        tuning_key: str = "",
    ) -> None:
        self.device, self.new_result, self.tuning_key = request.device, new_result, tuning_key
        self._make_schedule = make_schedule
        self.switch = packed(self.device.switch)
        with self.device.current():
            self.schedule = self._first = make_schedule(request)

    def recover(self, schedule: Schedule, draft: Draft, index: int, status: int) -> None:
        """Takes the library call that failed. Raises, or plans anew so that all can be run again.

        Running again is safe, because no input is overwritten before a call that may be refused.
        """
        step, request = draft.steps[index], schedule.request
        if status in step.refusals:
            request = request._replace(refused=request.refused | {step.choice})
            other = self._make_schedule(request)
            is_free = not (request.is_forced and request.choice.algorithm)
            if is_free or other.algorithm == schedule.algorithm:
                self.schedule = other
                return
        # The fault may lie with the stream or the device, so the best choice gets another chance.
        self.schedule = self._first
        step.fail(status)
