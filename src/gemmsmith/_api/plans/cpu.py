"""`gs.Plan`, for operands on the CPU."""

import functools
from typing import Any, NoReturn, Self

from ... import _runtime
from ..._core.call import Arguments, Array, Call, SizeClass
from ..._core.operands import OUT, SLOT_NAMES
from ..._cpu.planning.request import Candidate
from ..cpu_programs import candidates_for, family_of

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
        call = Call.of(arguments)
        candidates = _candidates(call, algorithm)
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
        return family_of(self._call.kernel).name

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
            why = self._chosen.rule.reason or "It should be the quickest"
            why = "It was asked for by name" if self._is_forced else why
            lines.append(f"{why}. Estimated time of the others, as a multiple: {costs}.")
        return "\n  ".join(lines)

    def __repr__(self) -> str:
        return f"<gemmsmith.Plan for {self._call.function}: {self.algorithm}, {self.kernel}>"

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


def _candidates(call: Call, algorithm: str | None) -> list[Candidate]:
    """A forced algorithm need not keep the bits of a small call's class."""
    keeps_class = algorithm in (None, "small")
    return candidates_for(call if keeps_class else call._replace(size_class=SizeClass.LARGE), True)


def _plan_variant(
    algorithm: str | None, description: tuple[Any, ...], _is_hot: bool | None
) -> _runtime.Program:
    return _preferred(_candidates(Call.from_runtime(description), algorithm), algorithm).build()
