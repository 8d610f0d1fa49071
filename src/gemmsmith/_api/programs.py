"""Finds the planner for a kind of call."""

from collections.abc import Callable
from typing import Any

from .. import _runtime
from .._core.call import Call, Function, Heat
from .._cpu.planning import search
from .._cpu.schedule.assembly import Image
from .contraction_programs import plan_contraction
from .cpu_programs import plan_function, request_for
from .routing import gpu


def _plan_search(call: Call, heat: Heat) -> Image:
    return search.image_for(call.spec[1], call, request_for(call, heat is Heat.HOT))


# For the CPU, by the kind of call.
PLANNERS: dict[str, Callable[[Call, Heat], Image]] = {
    **dict.fromkeys(map(str, Function), plan_function),
    "einsum": plan_contraction,
    "tensordot": plan_contraction,
    "nearest": _plan_search,
}


def image_for(description: tuple[Any, ...], heat: int) -> Image:
    call = Call.from_runtime(description)
    return PLANNERS[call.kind](call, Heat(heat))


def program_on_gpu(description: tuple[Any, ...]) -> _runtime.Program:
    return _runtime.Program(on_gpu=gpu().program_for(Call.from_runtime(description)))
