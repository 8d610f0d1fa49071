"""What the plan cache holds for a call on a GPU, and the C runtime launches."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from .._core.axes import overlaps_itself
from .._core.call import Array
from .._core.tuning_key import Key
from . import driver
from .arguments import packed
from .commands import CommandList, DeviceRequest
from .handles import current_handles
from .libraries import Allocator, Library


class Placement(NamedTuple):
    """What a plan may know of where the operands lie."""

    library: Library
    request: DeviceRequest
    aliases: tuple[int, ...]  # for each operand of a contraction, the first with its address

    @classmethod
    def from_runtime(cls, description: tuple[Any, ...]) -> Self:
        library, index, tf32, pairs = description
        alignments, aliases = zip(*pairs, strict=True)
        device = driver.device(index)
        return cls(
            library, DeviceRequest(device, current_handles(device), alignments, bool(tf32)), aliases
        )


class LaunchSchedule(abc.ABC):
    """The launches for a call. Everything here needs the device to be current.

    `hazards` has a bit for each input that must not overlap `out`. The C runtime runs `direct`, or
    `apart` if one of them does.
    """

    def __init__(self, request: DeviceRequest, result: Array | None, hazards: int) -> None:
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
    def build(self, commands: CommandList) -> None: ...

    @abc.abstractmethod
    def build_apart(self, commands: CommandList) -> None:
        """For an `out` that overlaps an input or itself: compute in scratch, then copy."""

    @functools.cached_property
    def direct(self) -> CommandList:
        if self._overlaps_itself:
            return self.apart
        self.build(commands := CommandList(self.request))
        return commands

    @functools.cached_property
    def apart(self) -> CommandList:
        self.build_apart(commands := CommandList(self.request))
        commands.notes.append("The result is computed in scratch memory and then copied to out.")
        return commands


class Program:
    """The C runtime reads `switch`, `new_result` and `schedule`, and calls `recover`."""

    def __init__(
        self,
        make_schedule: Callable[[DeviceRequest], LaunchSchedule],
        request: DeviceRequest,
        new_result: Allocator | None,
        tuning_key: Key | None = None,
    ) -> None:
        self.device, self.new_result, self.tuning_key = request.device, new_result, tuning_key
        self._make_schedule = make_schedule
        self.switch = packed(self.device.switch)
        with self.device.current():
            self.schedule = self._first = make_schedule(request)

    def recover(
        self, schedule: LaunchSchedule, commands: CommandList, index: int, status: int
    ) -> None:
        """Library call number `index` has failed. Raises, or plans anew for a second attempt.

        That starts from the first call. It is safe, because no input is overwritten before a call
        that may be refused.
        """
        on_failure, request = commands.on_failure[index], schedule.request
        if status in on_failure.refusals:
            request = request._replace(refused=request.refused | {on_failure.choice})
            other = self._make_schedule(request)
            is_free = not (request.is_forced and request.choice.algorithm)
            if is_free or other.algorithm == schedule.algorithm:
                self.schedule = other
                return
        # The fault may lie with the stream or the device, so the best choice gets another chance.
        self.schedule = self._first
        on_failure.fail(status)
