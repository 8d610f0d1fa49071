"""`gs.plan` for operands on a GPU."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self

from ... import _runtime
from ..._core.call import Arguments, Array, Call, Function
from ..._core.contraction.spec import Spec
from ..._core.operands import SLOT_NAMES, A, B
from ..._core.settings import current_settings, own_settings
from ..._core.tuning_file import Choice
from ..._cuda import dispatch
from ..._cuda.program import Placement, Program
from ..._interop.conversion import as_dtype, is_tensor
from ..._interop.operands import is_for_gpu
from ..contractions import is_on_gpu, run_on_gpu
from ..cpu_programs import TUNED
from .contraction import default_keywords
from .cpu import Plan, require_applicable, require_same_inputs


def _as_stored(out: Any) -> Any:
    """A lazily conjugated tensor is written through a copy, which is laid out as it is."""
    return out.conj() if is_tensor(out) and out.is_conj() else out


class GpuPlan(Plan):
    """Keeps a program for each alignment, kind of scalar and layout of `out` that it has met."""

    _program: Program  # for the planned call
    _is_planned = False
    _forced: Choice | None

    @classmethod
    def _begin(cls, defaults: Arguments, forced: Choice | None) -> Self:
        def plan_variant(description: tuple[Any, ...], _heat: int) -> _runtime.Program:
            return _runtime.Program(on_gpu=weakly._plan_variant(Call.from_runtime(description)))

        self = cls(defaults, own_settings(plan_variant, tf32=current_settings().tf32), True)
        weakly, self._forced = weakref.proxy(self), forced  # its settings would keep it for ever
        return self

    def _finish(self, program: Program) -> Self:
        self._program, self._is_planned = program, True
        with program.device.current():
            if self._forced and self._forced.algorithm not in ("", program.schedule.algorithm):
                require_applicable(self._forced.algorithm, program.schedule.algorithms())
            program.schedule.direct  # noqa: B018 (compiles now, so that no call has to)
        return self

    @property
    def algorithm(self) -> str:
        with self._program.device.current():
            return self._program.schedule.algorithm

    @property
    def kernel(self) -> str:
        return f"sm_{self._program.device.architecture}"

    def _plan_variant(self, call: Call) -> Program:
        """The C entry asks for each program that this plan's cache lacks."""
        if not self._is_planned:
            self._call = call
        index = Placement.from_runtime(call.placement).request.device.index
        if self._is_planned and index != self._program.device.index:
            self._reject_device(f"cuda:{index}")
        require_same_inputs(self._call, call)
        return dispatch.program_for(call, self._forced)

    @property
    def _first_placement(self) -> Placement:
        return Placement.from_runtime(self._call.placement)

    # What tuning needs, to plan the same call in other ways and on other arrays.

    def _arrays(self) -> list[tuple[Array | None, int]]:
        """The inputs and `out`, each with the index of the first that starts where it does."""
        raise NotImplementedError

    def _program_with(self, choice: Choice) -> Program:
        return dispatch.program_for(self._call, choice)

    def _bound_to(self, arrays: list[Any], choice: Choice) -> Callable[[], object]:
        raise NotImplementedError

    def _reject_device(self, given: str) -> NoReturn:
        raise ValueError(
            f"these inputs do not fit the plan: it is for cuda:{self._program.device.index}, "
            f"but they are on {given}"
        )

    def _explained(self, title: str, operands: list[str]) -> str:
        device, schedule, algorithm = self._program.device, self._program.schedule, self.algorithm
        with device.current():
            notes, names = schedule.direct.notes, schedule.algorithms()
        lines = [f"{title} by algorithm {algorithm}, on {device}", *operands, *notes]
        if refused := schedule.request.refused:
            lines.append(f"Algorithms of cuBLASLt that failed to launch: {len(refused)}.")
        if others := [name for name in names if name != algorithm]:
            why = "It should be the quickest."
            if schedule.request.choice.algorithm == algorithm:
                why = "It was asked for by name." if self._forced else TUNED
            lines.append(f"{why} Others that apply: {', '.join(others)}.")
        return "\n  ".join(lines)


class GpuFunctionPlan(GpuPlan):
    _scalars: Arguments  # all but the arrays, which a plan must not keep alive

    @classmethod
    def of(cls, arguments: Arguments, forced: Choice | None) -> Self:
        if arguments.dtype is not None:  # the C entry reads only NumPy's
            arguments = arguments._replace(dtype=as_dtype(arguments.dtype))
        arguments = arguments._replace(out=_as_stored(arguments.out))
        self = cls._begin(arguments, forced)
        no_arrays: dict[str, Any] = dict.fromkeys(SLOT_NAMES)
        self._scalars = arguments._replace(**no_arrays)
        return self._finish(dispatch.run(arguments, self, launches=False))

    def _arrays(self) -> list[tuple[Array | None, int]]:
        arrays, a_is_b = self._call.arrays, self._call.a_is_b
        return [(x, A if i == B and a_is_b else i) for i, x in enumerate(arrays)]

    def _bound_to(self, arrays: list[Any], choice: Choice) -> Callable[[], object]:
        named = dict(zip(SLOT_NAMES, arrays, strict=True))
        arguments = self._scalars._replace(**named, dtype=self._call.dtype)
        plan, library = self.of(arguments, choice), self._first_placement.library
        return functools.partial(_runtime.run_on_device, arguments, plan, library, True)

    def _run_on_gpu(self, arguments: Arguments) -> Any:
        if not is_for_gpu(arguments):
            self._reject_device("the CPU")
        return dispatch.run(arguments, self)

    def __str__(self) -> str:
        operands = zip(SLOT_NAMES, self._call.arrays, strict=True)
        lines = [f"{name}: {array}" for name, array in operands if array]
        return self._explained(self._call.kind, lines)


class GpuContractionPlan(GpuPlan):
    @classmethod
    def of(cls, raw: Any, operands: tuple[Any, ...], out: Any, forced: Choice | None) -> Self:
        self = cls._begin(Arguments(Function.MATMUL, None), forced)
        return self._finish(dispatch.contract(raw, operands, _as_stored(out), self, launches=False))

    def _arrays(self) -> list[tuple[Array | None, int]]:
        arrays = *self._call.inputs, self._call.out
        return list(zip(arrays, self._first_placement.aliases, strict=True))

    def _bound_to(self, arrays: list[Any], choice: Choice) -> Callable[[], object]:
        call = self._call.spec, tuple(arrays[:-1]), arrays[-1]
        plan, library = self.of(*call, choice), self._first_placement.library
        return functools.partial(_runtime.run_on_device, call, plan, library, True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        spec = Spec.from_runtime(self._call.spec)
        has_axes = spec.function == "tensordot" and len(args) > 2
        keywords = kwargs if has_axes else default_keywords(spec) | kwargs
        raw, operands, out = _runtime.bind_contraction(spec.function, *args, **keywords)
        if not is_on_gpu(operands, out):
            self._reject_device("the CPU")
        return run_on_gpu(raw, operands, out, self)

    def __str__(self) -> str:
        spec, arrays = Spec.from_runtime(self._call.spec), self._call.inputs
        lines = [f"operand {index}: {array}" for index, array in enumerate(arrays)]
        return self._explained(f"{spec.function} {spec.equation([x.shape for x in arrays])}", lines)
