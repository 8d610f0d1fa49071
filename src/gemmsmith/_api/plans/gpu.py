"""`gs.plan` for operands on a GPU."""

from typing import Any, NoReturn, Self

from ... import _runtime
from ..._core.call import Arguments, Call
from ..._core.operands import OUT, SLOT_NAMES
from ..._core.settings import current_settings
from ..._cuda import dispatch
from ..._cuda.libraries import Library
from ..._cuda.planner import Program
from ..._interop.conversion import as_dtype
from ..._interop.operands import is_for_gpu
from .cpu import VARIANTS, Plan, require_applicable


class GpuPlan(Plan):
    """Keeps a program for each alignment, kind of scalar and layout of `out` that it has met."""

    _program: Program | None  # for the planned call; None only while that is being planned
    _algorithm: str | None
    _tf32: bool
    _others: list[str]

    @classmethod
    def of(cls, arguments: Arguments, algorithm: str | None) -> Self:
        if arguments.dtype is not None:  # the C entry reads only NumPy's
            arguments = arguments._replace(dtype=as_dtype(arguments.dtype))
        self = cls(arguments, _runtime.Settings(_runtime.Cache(VARIANTS), None, 1, 0))
        self._program, self._algorithm, self._tf32 = None, algorithm, current_settings().tf32
        self._program = program = dispatch.find_program(arguments, self)
        with program.device.current():
            names = program.algorithms()
            require_applicable(algorithm, names)
            program.schedule.direct  # noqa: B018 (compiles now, so that no call has to)
        self._call = program.call
        self._others = [name for name in names if name != self.algorithm]
        return self

    @property
    def _planned(self) -> Program:
        assert self._program
        return self._program

    @property
    def algorithm(self) -> str:
        return self._planned.schedule.chosen.name

    @property
    def kernel(self) -> str:
        return f"sm_{self._planned.device.architecture}"

    def _run_on_gpu(self, arguments: Arguments) -> Any:
        if not is_for_gpu(arguments):
            self._reject_device("the CPU")
        return dispatch.run(arguments, self)

    def _plan_variant(
        self, description: tuple[Any, ...], library: Library, device: int, alignments: list[int]
    ) -> Program:
        """The C entry asks for each program that this plan's cache lacks."""
        if self._program:
            if device != self._program.device.index:
                self._reject_device(f"cuda:{device}")
            if Call.from_runtime(description).arrays[:OUT] != self._call.arrays[:OUT]:
                self._reject(description)
        return dispatch.plan_program(
            description, library, device, alignments, self._tf32, self._algorithm
        )

    def _reject_device(self, given: str) -> NoReturn:
        raise ValueError(
            f"these inputs do not fit the plan: it is for cuda:{self._planned.device.index}, "
            f"but they are on {given}"
        )

    def __str__(self) -> str:
        operands = zip(SLOT_NAMES, self._call.arrays, strict=True)
        schedule = self._planned.schedule
        with self._planned.device.current():
            notes = schedule.direct.notes
        lines = [
            f"{self._call.function} by algorithm {self.algorithm}, on {self._planned.device}",
            *(f"{name}: {array}" for name, array in operands if array),
            schedule.chosen.reason,
            *notes,
        ]
        if refused := schedule.request.refused:
            lines.append(f"Algorithms of cuBLASLt that failed to launch: {len(refused)}.")
        if self._others:
            why = "It was asked for by name" if self._algorithm else "It should be the quickest"
            lines.append(f"{why}. Others that apply: {', '.join(self._others)}.")
        return "\n  ".join(lines)
