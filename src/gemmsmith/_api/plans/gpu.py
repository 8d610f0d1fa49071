"""`gs.plan` for operands on a GPU."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, Self

from ..._core.call import Arguments
from ..._core.operands import OUT, SLOT_NAMES
from ..._core.settings import current_settings
from ..._cuda import dispatch, driver
from ..._cuda.dispatch import Key
from ..._cuda.planner import Program
from ..._interop.operands import is_for_gpu
from .cpu import VARIANTS, Plan, require_applicable


class GpuPlan(Plan):
    """Keeps a program for each alignment, kind of scalar and layout of `out` that it has met."""

    _key: Key
    _program: Program
    _find: Callable[..., Program]
    _others: list[str]

    @classmethod
    def of(cls, arguments: Arguments, algorithm: str | None) -> Self:
        self = cls(arguments, current_settings())
        self._key = key = dispatch.read(arguments, current_settings().tf32)[0]
        self._is_forced = algorithm is not None
        make = functools.partial(dispatch.program_for, algorithm=algorithm)
        find: Callable[..., Program] = functools.lru_cache(VARIANTS)(make)
        self._find = find
        with driver.Current(key.device):
            self._program = self._find(key)
            names = self._program.algorithms()
            require_applicable(algorithm, names)
            self._program.direct  # noqa: B018 (compiles now, so that no call has to)
        self._call = self._program.call
        self._others = [name for name in names if name != self.algorithm]
        return self

    @property
    def algorithm(self) -> str:
        return self._program.chosen.name

    @property
    def kernel(self) -> str:
        return f"sm_{driver.device(self._key.device).architecture}"

    def _run_on_gpu(self, arguments: Arguments) -> Any:
        planned = self._key
        if not is_for_gpu(arguments):
            self._reject_device("the CPU")
        reading = dispatch.read(arguments, planned.tf32)
        key = reading[0]
        if key.device != planned.device:
            self._reject_device(f"cuda:{key.device}")
        if key.forms[:OUT] != planned.forms[:OUT]:
            # Forms also differ in strides that mean nothing, and from library to library.
            arrays = tuple(form and key.library.describe(form) for form in key.forms)
            if arrays[:OUT] != self._call.arrays[:OUT]:
                self._reject_arrays(arrays)
        return dispatch.run_with(self._find, reading, arguments.out)

    def _reject_device(self, given: str) -> NoReturn:
        raise ValueError(
            f"these inputs do not fit the plan: it is for cuda:{self._key.device}, "
            f"but they are on {given}"
        )

    def __str__(self) -> str:
        operands = zip(SLOT_NAMES, self._call.arrays, strict=True)
        lines = [
            f"{self._call.function} by algorithm {self.algorithm}, "
            f"on {driver.device(self._key.device)}",
            *(f"{name}: {array}" for name, array in operands if array),
            self._program.chosen.reason,
            *self._program.direct.notes,
        ]
        if self._others:
            why = "It was asked for by name" if self._is_forced else "It should be the quickest"
            lines.append(f"{why}. Others that apply: {', '.join(self._others)}.")
        return "\n  ".join(lines)
