"""Plans arithmetic or a reduction on short rows. The call has the upper bound of their count."""

import functools

import numpy as np

from ..._core.call import Array, Call
from ..jit.values import Type
from ..kernels.narrow import AlongColumns, AlongRows, Broadcast, Spread, TaskCount, numpys_sum
from ..machine.tuned import LONGEST_TASK_CYCLES
from ..schedule.assembly import Image, Step, Work
from ..schedule.division import useful_threads
from .request import Request

_PROBED_ROWS = 16  # too few for a hook to take


def image_for(call: Call, request: Request) -> Image | None:
    """The hook allocates the result."""
    (_, name, axis), machine, dtype = call.spec, request.machine, call.inputs[0].dtype
    rows, width = map(max, zip(*(x.shape for x in call.inputs), strict=True))
    known = machine.family, Type(True, 8 * dtype.itemsize), width
    cycles = rows * width * dtype.itemsize / machine.tuned.memory.bytes_per_cycle
    threads = useful_threads(machine, cycles / machine.tuned.sums.narrow_threading, request.threads)
    tasks = max(threads, int(cycles / LONGEST_TASK_CYCLES) + 1)
    kernel: Broadcast | AlongRows | AlongColumns
    if axis == "columns":
        kernel, threads, tasks = AlongColumns(*known, name), 1, 1
    elif axis == "rows":
        kernel = AlongRows(*known, name)
    else:
        first, second = map(_spread, call.inputs)
        kernel = Broadcast(*known, name, (first, second))
    if axis and name == "add" and not _knows_numpys_order(dtype, width):
        return None
    work = Work([Step(kernel, tasks, TaskCount(tasks))], threads=threads, cycles=cycles)
    return Image(Array(dtype, (), ()), work)


def _spread(x: Array) -> Spread:
    if x.shape[1] == 1:
        return Spread.COLUMN if x.strides[0] == x.dtype.itemsize else Spread.STRIDED_COLUMN
    return Spread.ROW if x.shape[0] == 1 else Spread.FULL


@functools.cache
def _knows_numpys_order(dtype: np.dtype[np.floating], width: int) -> bool:
    """NumPy does not promise one, so this release is asked."""
    x = np.tan(np.arange(_PROBED_ROWS * width, dtype=dtype) ** 2).reshape(-1, width)
    pairs = (
        (y.sum(1), numpys_sum(list(y.T)), y.sum(0), sum(y, 0 * np.ones(width, dtype)))
        for y in (x, -np.zeros_like(x))
    )
    return all(a.tobytes() == b.tobytes() and c.tobytes() == d.tobytes() for a, b, c, d in pairs)
