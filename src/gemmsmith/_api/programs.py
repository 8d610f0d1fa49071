"""What the C runtime calls when its cache has no program for a call."""

from collections.abc import Callable
from typing import Any

from .. import _runtime
from .._core.call import Call, Function, Heat
from .._core.stack import with_roomy_stack
from .._cpu.schedule.assembly import Image
from .contraction_programs import plan_contraction
from .cpu_programs import plan_function
from .routing import gpu
from .search import plan_search

# For the CPU, by the kind of call.
PLANNERS: dict[str, Callable[[Call, Heat], Image]] = {
    **dict.fromkeys(map(str, Function), plan_function),
    "einsum": plan_contraction,
    "tensordot": plan_contraction,
    "nearest": plan_search,
}


def plan_program(description: tuple[Any, ...], heat: int) -> _runtime.Program:
    call = Call.from_runtime(description)
    if call.placement:
        return _runtime.Program(on_gpu=gpu().program_for(call))
    return _program_on_cpu(call, Heat(heat))


@with_roomy_stack
def _program_on_cpu(call: Call, heat: Heat) -> _runtime.Program:
    return PLANNERS[call.kind](call, heat).link()
