"""Plans made ahead of the call."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, Self

from . import _runtime
from ._call import OUT, SLOT_NAMES, Arguments, Array, Call, Function
from ._cpu.families import runnable_families
from ._cpu.program import Candidate
from ._deferring import require_agreement, require_plain_scalars
from ._foreign import gpu, is_for_gpu, on_host, with_bare_out
from ._hermitian import with_hermitian_c
from ._matmul_keywords import has_keywords, without_keywords
from ._planning import candidates_for

# A plan keeps a program for each kind of scalar, layout of `out` and thread count it has met.
VARIANTS = 32


class Plan(_runtime.Plan):
    """A product or sum planned for inputs of one shape, layout and dtype. `gs.plan` makes one.

    Call it like its function. `print(plan)` says what will run and why.
    """

    __module__ = "gemmsmith"
    _call: Call
    _chosen: Candidate
    _rivals: list[Candidate]
    _is_forced: bool

    @classmethod
    def _for_host(cls, arguments: Arguments, algorithm: str | None) -> Self:
        description, is_small = _runtime.describe(arguments)
        call = Call.from_runtime(description)
        candidates = candidates_for(call, is_small and algorithm is None, is_hot=True)
        names = list(dict.fromkeys(candidate.name for candidate in candidates))
        require_applicable(algorithm, names)
        planner = functools.partial(_plan_variant, algorithm)
        self = cls(arguments, _runtime.Settings(_runtime.Cache(VARIANTS), planner, 1, call.kernel))
        self._call, self._is_forced = call, algorithm is not None
        self._chosen = _preferred(candidates, algorithm)
        self._rivals = [_preferred(candidates, name) for name in names if name != self.algorithm]
        self._chosen.build()  # compiles now, so that no call has to
        return self

    @property
    def algorithm(self) -> str:
        return self._chosen.name

    @property
    def kernel(self) -> str:
        return runnable_families()[self._call.kernel].name

    def _reject(self, description: tuple[Any, ...]) -> NoReturn:
        self._reject_arrays(Call.from_runtime(description).arrays)

    def _reject_arrays(self, given: tuple[Array | None, ...]) -> NoReturn:
        changes = [
            f"{name} was planned as {planned or 'absent'}, but is {actual or 'absent'}"
            for name, planned, actual in zip(
                SLOT_NAMES[:OUT], self._call.arrays, given, strict=False
            )
            if planned != actual
        ]
        raise ValueError(f"these inputs do not fit the plan: {'; '.join(changes)}")

    def __str__(self) -> str:
        operands = zip(SLOT_NAMES, self._call.arrays, strict=True)
        lines = [
            f"{self._call.function} by algorithm {self.algorithm}, with {self.kernel} kernels",
            *(f"{name}: {array}" for name, array in operands if array),
            *self._chosen.explain(),
        ]
        if self._rivals:
            costs = ", ".join(
                f"{rival.name} {rival.cycles / self._chosen.cycles:.2f}" for rival in self._rivals
            )
            why = "It was asked for by name" if self._is_forced else "It should be the quickest"
            lines.append(f"{why}. Estimated time of the others, as a multiple: {costs}.")
        return "\n  ".join(lines)

    def __repr__(self) -> str:
        return f"<gemmsmith.Plan for {self._call.function}: {self.algorithm}, {self.kernel}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Plan holds compiled code and cannot be pickled; plan again instead")


def plan(
    function: Callable[..., Any], /, *args: Any, algorithm: str | None = None, **kwargs: Any
) -> Plan:
    """Plans `function(*args, **kwargs)` without reading or writing any element.

    `algorithm` forces one by name, and raises ValueError listing those that apply if it does not.
    """
    arguments = bind(function, *args, **kwargs)
    if is_for_gpu(arguments):
        gpu()  # says what to install, if anything is missing
        from ._cuda.plan import GpuPlan

        return GpuPlan.of(arguments, algorithm)
    return Plan._for_host(with_hermitian_c(on_host(arguments), unread=True), algorithm)


def bind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Arguments:
    """The call that the kernels would get. matmul's keywords stay, as a plan's defaults."""
    arguments = _parsed(function, args, kwargs)
    require_plain_scalars(arguments)
    require_agreement(arguments)
    if not has_keywords(arguments):
        return arguments
    keywords = {name: getattr(arguments, name) for name in ("axes", "order", "casting")}
    return without_keywords(arguments)._replace(**keywords)


def _parsed(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Arguments:
    for known in Function:
        if function is getattr(_runtime, str(known)):
            return with_bare_out(Arguments(*_runtime.bind(known, *args, **kwargs)))
    names = ", ".join(f"gs.{known}" for known in Function)
    raise TypeError(f"cannot plan {function!r}; the function must be one of {names}")


def require_applicable(algorithm: str | None, names: list[str]) -> None:
    if algorithm is not None and algorithm not in names:
        raise ValueError(
            f"algorithm {algorithm!r} does not apply to this problem; these do: {', '.join(names)}"
        )


def _preferred(candidates: list[Candidate], algorithm: str | None) -> Candidate:
    """A forced algorithm can stop applying, for instance when a call makes alpha zero."""
    return next((x for x in candidates if x.name == algorithm), candidates[0])


def _plan_variant(
    algorithm: str | None, description: tuple[Any, ...], is_small: bool, _is_hot: bool
) -> _runtime.Program:
    call = Call.from_runtime(description)
    return _preferred(candidates_for(call, is_small and algorithm is None, True), algorithm).build()
