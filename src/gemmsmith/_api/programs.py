"""Finds the planner for a kind of call.

A new operation takes no C. `nearest` (search.py) is an example.

1. Write its kernel in `_cpu/kernels/`: a named tuple with a `family` and a `generate(code)` method,
   where `code` is a Builder. Its key in the disk cache is its `repr` and a digest of the package,
   so the `repr` must hold all that the code depends on. Its task's number is `code.index`.
   `records.read(code, Frame(), code.frame)` gives its addresses, and the same call on `code.params`
   gives its own record: a named tuple of integers, which default to `AT_RUN_TIME`.
2. Write a planner in `_cpu/planning/`. `call.inputs` and `call.outputs` give it dtypes, shapes and
   strides in bytes. It returns `Image(call.out, Work([Step(kernel, tasks, record)], threads=...))`,
   with at most five steps.
   - The frame's `out` is the last output. Its `a`, `b`, `c`, `bias` and `weights` are the inputs
     and then the other outputs, in order, unless `sources` says otherwise.
   - `useful_threads` says how many threads to ask for. Keep each task under `LONGEST_TASK_CYCLES`,
     so that Ctrl-C is noticed.
   - Give the Work its estimated `cycles`. Without them, a program on one thread counts as tiny: it
     keeps the GIL, and Ctrl-C waits for its end.
3. Write the public function in `_api/`, and list it in the package's `__init__.py` and in
   `LATE_MODULES`. It checks its arguments, converts them to NumPy arrays, allocates the outputs,
   and calls `_runtime.run_into((name, *options), inputs, outputs)` with three tuples. The first
   must be hashable, and comes back as `call.spec`. Equal ones share a plan, and `1 == 1.0 == True`.
4. Write a function of `(call, heat)` that calls the planner, and list it under that name in
   `PLANNERS`. `request_for` gives it the machine and the threads.
"""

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
