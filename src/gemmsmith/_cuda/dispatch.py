"""What the C entry asks of Python for a call on a GPU: a program, or operands that it can read."""

from typing import Any

from .. import _runtime
from .._core.call import Arguments, Call
from .._core.operands import Operands
from . import driver
from .draft import Request
from .libraries import Library
from .placing import on_one_gpu
from .planner import Program

# By the type of an array. A call on these types alone does not come back here, once it is planned.
LIBRARIES: dict[type, Library] = {}


def run(arguments: Arguments, plan: _runtime.Plan | None = None) -> Any:
    arguments, library = on_one_gpu(arguments)
    LIBRARIES.update(dict.fromkeys(library.plain_types(), library))
    return _runtime.run_on_device(arguments, plan, library)


def find_program(arguments: Arguments, plan: _runtime.Plan) -> Program:
    """The program that `run` would launch."""
    arguments, library = on_one_gpu(arguments)
    program: Program = _runtime.find_on_device(arguments, plan, library)
    return program


def plan_program(
    description: tuple[Any, ...],
    library: Library,
    device: int,
    alignments: list[int],
    tf32: bool,
    algorithm: str | None = None,
) -> Program:
    request = Request(driver.device(device), Operands.of(alignments), tf32)
    return Program(Call.from_runtime(description), library, request, algorithm)


_runtime.serve_devices(LIBRARIES, plan_program)
