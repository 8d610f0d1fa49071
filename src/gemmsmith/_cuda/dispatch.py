"""What the C entry asks of Python for a call on a GPU: a program, or operands that it can read."""

from typing import Any

from .. import _runtime
from .._core.call import Arguments, Call
from .._core.contraction.spec import Spec
from .._core.tuning_file import Choice
from . import planner
from .contraction import planner as contraction_planner
from .libraries import Library
from .placing import contraction_on_one_gpu, on_one_gpu
from .program import Placement, Program

# By the type of an array. A call on these types alone does not come back here, once it is planned.
LIBRARIES: dict[type, Library] = {}


def run(arguments: Arguments, plan: _runtime.Plan | None = None, launches: bool = True) -> Any:
    """Without `launches` it returns the program, and not the result."""
    return _enter(*on_one_gpu(arguments), plan, launches)


def contract(
    raw: Any,
    operands: tuple[Any, ...],
    out: Any,
    plan: _runtime.Plan | None = None,
    launches: bool = True,
) -> Any:
    inputs, library = contraction_on_one_gpu(Spec.from_runtime(raw), operands, out)
    return _enter((raw, inputs, out), library, plan, launches)


def _enter(
    call: tuple[Any, ...], library: Library, plan: _runtime.Plan | None, launches: bool
) -> Any:
    LIBRARIES.update(dict.fromkeys(library.plain_types(), library))
    return _runtime.run_on_device(call, plan, library, launches)


def program_for(call: Call, forced: Choice | None = None) -> Program:
    placement = Placement.from_runtime(call.placement)
    if forced:
        request = placement.request._replace(choice=forced, is_forced=True)
        placement = placement._replace(request=request)
    plan = planner.program_for if call.spec is None else contraction_planner.program_for
    return plan(call, placement)


_runtime.serve_devices(LIBRARIES)
