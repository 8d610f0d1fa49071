"""Times the ways to run one call on a GPU, on scratch memory there."""

import functools
import math
import time
from typing import Any

from cupy.cuda import runtime

from ..._core.call import CONJUGATED, Array
from ..._core.tuning_file import Choice
from ..._cuda import algorithms, saved
from ..._cuda.arguments import FULL_ALIGNMENT
from ..._cuda.commands import NO_CHOICE
from ..._cuda.libraries import Library
from ..._interop.views import View
from ..plans.gpu import GpuPlan
from .race import Budget, race
from .random_arrays import DISTINCT_VALUES, random_values
from .search import HOPELESS, NothingToTune, Outcome
from .timing import Timed

# Calls are queued for this long between two waits for the GPU, as a program would queue them.
_BATCH_SECONDS = 1e-3


def search(plan: GpuPlan, like: Any, budget: Budget) -> Outcome:
    """`like` is one of the planned operands. Reads and writes no element. Raises NothingToTune."""
    started, device = time.perf_counter(), plan._first_placement.request.device
    with device.current():
        names = plan._program.schedule.algorithms()
        seconds = {name: _seconds(plan, Choice(name, "")) for name in names}
        default = _seconds(plan, NO_CHOICE)
        hopeful = [
            x for x in names if seconds[x] <= HOPELESS * default or budget.admits(seconds[x])
        ]
        choices = [NO_CHOICE, *algorithms.choices(sorted(hopeful, key=seconds.__getitem__))]
        if not default:
            raise NothingToTune("it launches nothing")

        runtime.deviceSynchronize()  # the pool may hand out memory that queued work still uses
        scratch = _scratch(plan, like)
        calls = math.ceil(_BATCH_SECONDS / default)
        entrants = [functools.partial(_batch, plan, x, scratch, calls) for x in choices]
        left = budget._replace(seconds=budget.seconds - (time.perf_counter() - started))
        verdict = race(entrants, left, lambda: None)
    hardware = saved.hardware_key(device)
    winner, key = choices[verdict.winner], plan._program.tuning_key
    assert key  # only a view has none, and it launches nothing
    return Outcome(NO_CHOICE, winner, len(choices), verdict, hardware, key)


def _seconds(plan: GpuPlan, choice: Choice) -> float:
    return plan._program_with(choice).schedule.seconds


def _scratch(plan: GpuPlan, like: Any) -> list[Any]:
    """An array for each planned one, with its strides and alignment. Aliases stay aliases."""
    library, request, _ = plan._first_placement
    made: list[Any] = []
    arrays, firsts = zip(*plan._arrays(), strict=True)
    aliases = [
        first if x and arrays[first] and x.dtype == arrays[first].dtype else index
        for index, (x, first) in enumerate(zip(arrays, firsts, strict=True))
    ]
    for index, array in enumerate(arrays):
        if array is None or aliases[index] != index:
            made.append(array and library.view(made[aliases[index]], array))
        else:
            family = [x for x, alias in zip(arrays, aliases, strict=True) if x and alias == index]
            made.append(_random_like(family, request.alignments[index], library, like))
    conjugated = (array and array.flags & CONJUGATED for array in arrays)
    return [View(x, flags) if flags else x for x, flags in zip(made, conjugated, strict=True)]


def _random_like(family: list[Array], alignment: int, library: Library, like: Any) -> Any:
    """The first of several arrays that start at one address, with memory enough for them all."""
    dtype, size = family[0].dtype, family[0].dtype.itemsize
    before = -min(x.span[0] for x in family)
    start = before + (alignment - before) % FULL_ALIGNMENT
    count = -(-(start + max(x.span[1] for x in family)) // size) + 1
    memory, address = library.allocator(Array(dtype, (count,), (size,)))(like)
    values = random_values(min(count, DISTINCT_VALUES), dtype)
    runtime.memcpy(address, values.ctypes.data, values.nbytes, runtime.memcpyHostToDevice)
    filled = values.nbytes
    while (more := min(filled, count * size - filled)) > 0:
        runtime.memcpy(address + filled, address, more, runtime.memcpyDeviceToDevice)
        filled += more
    runtime.deviceSynchronize()
    return library.view(memory[start // size :], family[0])


def _batch(plan: GpuPlan, choice: Choice, scratch: list[Any], calls: int) -> Timed:
    call = plan._bound_to(scratch, choice)

    def run() -> None:
        for _ in range(calls):
            call()
        runtime.deviceSynchronize()

    call()  # compiles, and fills the memory pool
    runtime.deviceSynchronize()
    return run
