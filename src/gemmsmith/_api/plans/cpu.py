"""`gs.Plan`, for operands on the CPU."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from ... import _runtime
from ..._core.call import Arguments, Call, Heat, SizeClass
from ..._core.contraction.spec import Spec
from ..._core.operands import OUT, SLOT_NAMES
from ..._core.settings import own_settings
from ..._cpu.machine.families import runnable_families
from ..._cpu.planning.request import Candidate
from ..cpu_programs import candidates_for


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
        call = Call.of(arguments)
        candidates = _candidates(call, algorithm)
        names = list(dict.fromkeys(candidate.name for candidate in candidates))
        require_applicable(algorithm, names)
        self = cls(arguments, own_settings(functools.partial(_plan_variant, call, algorithm), call))
        self._call, self._is_forced = call, algorithm is not None
        self._chosen = _preferred(candidates, algorithm)
        self._rivals = [_preferred(candidates, name) for name in names if name != self.algorithm]
        self._chosen.image().link()  # compiles now, so that no call has to
        return self

    @property
    def algorithm(self) -> str:
        return self._chosen.name

    @property
    def kernel(self) -> str:
        return runnable_families()[self._call.kernel].name

    def __str__(self) -> str:
        operands = zip(SLOT_NAMES, self._call.arrays, strict=True)
        lines = [
            f"{self._call.kind} by algorithm {self.algorithm}, with {self.kernel} kernels",
            *(f"{name}: {array}" for name, array in operands if array),
            *self._chosen.explain(),
        ]
        if self._rivals:
            costs = ", ".join(
                f"{rival.name} {rival.cycles / self._chosen.cycles:.2f}" for rival in self._rivals
            )
            why = self._chosen.rule.reason or "It should be the quickest"
            why = "It was asked for by name" if self._is_forced else why
            lines.append(f"{why}. Estimated time of the others, as a multiple: {costs}.")
        return "\n  ".join(lines)

    def __repr__(self) -> str:
        return f"<gemmsmith.Plan for {self._call.kind}: {self.algorithm}, {self.kernel}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Plan holds compiled code and cannot be pickled; plan again instead")


def require_applicable(algorithm: str | None, names: list[str]) -> None:
    if algorithm is not None and algorithm not in names:
        raise ValueError(
            f"algorithm {algorithm!r} does not apply to this problem; these do: {', '.join(names)}"
        )


def _preferred(candidates: list[Candidate], algorithm: str | None) -> Candidate:
    """A forced algorithm can stop applying, for instance when a call makes alpha zero."""
    return next((x for x in candidates if x.name == algorithm), candidates[0])


def unbucketed(call: Call) -> Call:
    """Its plan is free to add in any order."""
    return call._replace(size_class=SizeClass.LARGE, upper_bound=None)


def _candidates(call: Call, algorithm: str | None) -> list[Candidate]:
    """A forced algorithm need not keep the bits of the call's bucket."""
    return list(
        candidates_for(call if algorithm in (None, "small") else unbucketed(call), Heat.HOT)
    )


def _plan_variant(
    model: Call, algorithm: str | None, description: tuple[Any, ...], _heat: int
) -> _runtime.Program:
    call = Call.from_runtime(description)
    require_same_inputs(model, call)
    return _preferred(_candidates(call, algorithm), algorithm).image().link()


def require_same_inputs(model: Call, call: Call) -> None:
    if len(call.inputs) != len(model.inputs):
        changes = [f"it is for {len(model.inputs)} operand(s), not {len(call.inputs)}"]
    else:
        changes = [
            f"{name} was planned as {x or 'absent'}, but is {y or 'absent'}"
            for name, x, y in zip(names_of_inputs(call), model.inputs, call.inputs, strict=True)
            if x != y
        ]
    if call.spec is not None and not changes:
        shapes = [x.shape for x in call.inputs]
        old, new = (Spec.from_runtime(x.spec).equation(shapes) for x in (model, call))
        changes = [f"it is for {old}, not {new}"] * (old != new)
    if changes:
        raise ValueError(f"these inputs do not fit the plan: {'; '.join(changes)}")


def names_of_inputs(call: Call) -> Sequence[str]:
    return (
        SLOT_NAMES[:OUT] if call.spec is None else [f"operand {i}" for i in range(len(call.inputs))]
    )
