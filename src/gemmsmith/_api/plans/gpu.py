"""`gs.plan` for operands on a GPU."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, Self

from ... import _runtime
from ..._core.call import A_IS_B, Arguments, Array, Call, Function
from ..._core.contraction.call import Contraction
from ..._core.operands import OUT, SLOT_NAMES, A, B
from ..._core.settings import current_settings
from ..._core.tuning_file import Choice
from ..._cuda import dispatch, planner
from ..._cuda.contraction import planner as contraction_planner
from ..._cuda.program import Placement, Program
from ..._interop.conversion import as_dtype, is_tensor
from ..._interop.operands import is_for_gpu
from ..contractions import is_on_gpu, run_on_gpu
from ..cpu_programs import TUNED
from .contraction import default_keywords, require_same_inputs
from .cpu import VARIANTS, Plan, require_applicable


def _forcing(placement: Placement, choice: Choice | None) -> Placement:
    if choice is None:
        return placement
    return placement._replace(request=placement.request._replace(choice=choice, is_forced=True))


def _as_stored(out: Any) -> Any:
    """A lazily conjugated tensor is written through a copy, which is laid out as it is."""
    return out.conj() if is_tensor(out) and out.is_conj() else out


class GpuPlan(Plan):
    """Keeps a program for each alignment, kind of scalar and layout of `out` that it has met."""

    _program: Program  # for the planned call
    _first_placement: Placement
    _is_planned = False
    _forced: Choice | None
    _tf32: bool

    @classmethod
    def _begin(cls, defaults: Arguments, forced: Choice | None) -> Self:
        self = cls(defaults, _runtime.Settings(_runtime.Cache(VARIANTS), None, 1, 0))
        self._forced, self._tf32 = forced, current_settings().tf32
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

    def _placement(self, description: tuple[Any, ...]) -> Placement:
        placement = Placement.from_runtime(description)
        device = placement.request.device
        if self._is_planned and device.index != self._program.device.index:
            self._reject_device(f"cuda:{device.index}")
        placement = _forcing(placement, self._forced)
        placement = placement._replace(request=placement.request._replace(tf32=self._tf32))
        if not self._is_planned:
            self._first_placement = placement
        return placement

    # What tuning needs, to plan the same call in other ways and on other arrays.

    def _arrays(self) -> list[tuple[Array | None, int]]:
        """The inputs and `out`, each with the index of the first that starts where it does."""
        raise NotImplementedError

    def _program_with(self, choice: Choice) -> Program:
        raise NotImplementedError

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
        arrays, aliases = self._call.arrays, self._call.aliases
        return [(x, A if i == B and aliases & A_IS_B else i) for i, x in enumerate(arrays)]

    def _program_with(self, choice: Choice) -> Program:
        return planner.program_for(self._call, _forcing(self._first_placement, choice))

    def _bound_to(self, arrays: list[Any], choice: Choice) -> Callable[[], object]:
        named = dict(zip(SLOT_NAMES, arrays, strict=True))
        arguments = self._scalars._replace(**named, dtype=self._call.dtype)
        plan, library = self.of(arguments, choice), self._first_placement.library
        return functools.partial(_runtime.run_on_device, arguments, plan, library, True)

    def _run_on_gpu(self, arguments: Arguments) -> Any:
        if not is_for_gpu(arguments):
            self._reject_device("the CPU")
        return dispatch.run(arguments, self)

    def _plan_variant(self, description: tuple[Any, ...], where: tuple[Any, ...]) -> Program:
        """The C entry asks for each program that this plan's cache lacks."""
        call, placement = Call.from_runtime(description), self._placement(where)
        if not self._is_planned:
            self._call = call
        elif call.arrays[:OUT] != self._call.arrays[:OUT]:
            self._reject_arrays(call.arrays)
        return planner.program_for(call, placement)

    def __str__(self) -> str:
        operands = zip(SLOT_NAMES, self._call.arrays, strict=True)
        lines = [f"{name}: {array}" for name, array in operands if array]
        return self._explained(str(self._call.function), lines)


class GpuContractionPlan(GpuPlan):
    _model: Contraction

    @classmethod
    def of(cls, raw: Any, operands: tuple[Any, ...], out: Any, forced: Choice | None) -> Self:
        self = cls._begin(Arguments(Function.MATMUL, None), forced)
        return self._finish(dispatch.contract(raw, operands, _as_stored(out), self, launches=False))

    def _arrays(self) -> list[tuple[Array | None, int]]:
        arrays = *self._model.arrays, self._model.out
        return list(zip(arrays, self._first_placement.aliases, strict=True))

    def _program_with(self, choice: Choice) -> Program:
        return contraction_planner.program_for(self._model, _forcing(self._first_placement, choice))

    def _bound_to(self, arrays: list[Any], choice: Choice) -> Callable[[], object]:
        call = self._model.spec, tuple(arrays[:-1]), arrays[-1]
        plan, library = self.of(*call, choice), self._first_placement.library
        return functools.partial(_runtime.run_on_device, call, plan, library, True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        spec = self._model.spec
        has_axes = spec.function == "tensordot" and len(args) > 2
        keywords = kwargs if has_axes else default_keywords(spec) | kwargs
        raw, operands, out = _runtime.bind_contraction(spec.function, *args, **keywords)
        if not is_on_gpu(operands, out):
            self._reject_device("the CPU")
        return run_on_gpu(raw, operands, out, self)

    def _plan_variant(self, description: tuple[Any, ...], where: tuple[Any, ...]) -> Program:
        call, placement = Contraction.from_runtime(description), self._placement(where)
        if not self._is_planned:
            self._model = call
        require_same_inputs(self._model, call)
        return contraction_planner.program_for(call, placement)

    def __str__(self) -> str:
        spec, arrays = self._model.spec, self._model.arrays
        lines = [f"operand {index}: {array}" for index, array in enumerate(arrays)]
        return self._explained(f"{spec.function} {spec.equation([x.shape for x in arrays])}", lines)

    def __repr__(self) -> str:
        return f"<gemmsmith.Plan for {self._model.spec.function}: {self.algorithm}, {self.kernel}>"
