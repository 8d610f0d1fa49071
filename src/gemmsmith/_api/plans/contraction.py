"""`gs.plan` for einsum and tensordot."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from ... import _runtime
from ..._core.call import Arguments, Call, Function
from ..._core.contraction.spec import Spec
from ..._core.settings import own_settings
from ..._core.stack import with_roomy_stack
from ..._cpu.planning.chains.arrangements import Link
from ..._cpu.planning.chains.options import StepOption, options_for
from ..._cpu.planning.chains.planner import Override
from ..._cpu.planning.request import Request
from ..contraction_programs import Handover, Planned, planned
from ..contractions import host_out, on_host
from ..cpu_programs import TUNED
from .cpu import Plan, require_applicable, require_same_inputs

CONTRACTIONS = _runtime.einsum, _runtime.tensordot


class Bound(NamedTuple):
    spec: Spec
    operands: tuple[Any, ...]
    out: Any

    @classmethod
    def of(cls, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        """With operands that the C entry reads."""
        raw, operands, out = _runtime.bind_contraction(function.__name__, *args, **kwargs)
        spec = Spec.from_runtime(raw)
        return cls(*on_host(spec, operands), host_out(spec, out))

    @property
    def call(self) -> Call:
        return Call.from_runtime(_runtime.describe_contraction(*self))


class ContractionPlan(Plan):
    _planned: Planned
    _run: Callable[..., Any]
    # Looked up on the type, and then called without entering Python.
    __call__ = property(operator.attrgetter("_run"))

    @classmethod
    def of(cls, bound: Bound, algorithm: str | None) -> Self:
        call, spec = bound.call, bound.spec
        settings = own_settings(functools.partial(_plan_variant, call, algorithm), call)
        self = cls(Arguments(Function.MATMUL, None), settings)
        self._call, self._planned = call, planned(call, True, _forcing(algorithm))
        if algorithm and algorithm not in self._names(is_chosen=True):
            require_applicable(algorithm, self._names(is_chosen=False))
        self._planned.image().link()  # compiles now, so that no call has to
        self._run = functools.partial(
            _runtime.contract_as_planned, spec.function, settings, **default_keywords(spec)
        )
        return self

    def _names(self, *, is_chosen: bool) -> list[str]:
        way = self._planned.way
        if isinstance(way, Handover):
            return [way.name]
        costliest_first = sorted(way.steps, key=lambda step: -step.cycles)
        options = (
            option
            for x in costliest_first
            for option in ([x.option] if is_chosen else options_for(x.link, x.request))
        )
        return list(dict.fromkeys(option.candidate.name for option in options)) or ["empty"]

    @property
    def algorithm(self) -> str:
        """That of the costliest step."""
        return self._names(is_chosen=True)[0]

    def __str__(self) -> str:
        call, network, way = self._planned.call, self._planned.network, self._planned.way
        lines = [f"{call.kind} {network.equation}, with {self.kernel} kernels"]
        lines += [f"operand {index}: {array}" for index, array in enumerate(call.inputs)]
        if isinstance(way, Handover):
            return "\n  ".join([*lines, way.reason])
        lines.append(f"result: {network.result(way.result)}")
        for number, step in enumerate(way.steps, 1):
            arrangement, candidate = step.option.arrangement, step.option.candidate
            lines.append(f"Step {number}: {step.title}, by algorithm {candidate.name}")
            lines += [f"  {x}" for x in (arrangement.name, *candidate.explain())]
        return "\n  ".join(lines + [TUNED] * self._planned.is_tuned)


def default_keywords(spec: Spec) -> dict[str, Any]:
    """Those that a plan's calls need not repeat."""
    keywords = {name: getattr(spec, name) for name in Spec._field_defaults}
    return {"axes": spec.notation} if spec.function == "tensordot" else keywords


def _forcing(algorithm: str | None) -> Override | None:
    """In each step that it applies to."""

    def override(_step: int, link: Link, request: Request) -> StepOption | None:
        return next((x for x in options_for(link, request) if x.candidate.name == algorithm), None)

    return override if algorithm else None


@with_roomy_stack
def _plan_variant(
    model: Call, algorithm: str | None, description: tuple[Any, ...], _heat: int
) -> _runtime.Program:
    call = Call.from_runtime(description)
    require_same_inputs(model, call)
    return planned(call, True, _forcing(algorithm)).image().link()
