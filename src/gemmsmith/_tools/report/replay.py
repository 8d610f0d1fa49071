"""Times NumPy alone on a call like one that we took: the same sizes and strides, other numbers."""

import contextlib
import math
import statistics
import warnings
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from ... import _runtime
from ..._core.call import span
from .scaling import scalable
from .sketches import ArraySketch, Sketch

_MAX_BYTES = 256 << 20  # of the operands
# NumPy may take hundreds of times as long as we did, and cannot be stopped. So we start small.
_FIRST_SECONDS, _FIRST_WORK, _MAX_GROWTH = 2e-3, 1 << 22, 64
_MAX_REPEATS, _ENOUGH_SECONDS = 25, 0.02
_PERIOD = 65521  # of the numbers; a prime, so that no row repeats soon
_NEED_A_HEAVY_DIAGONAL = "cholesky", "solve_triangular", "cho_solve"


@contextlib.contextmanager
def numpy_alone() -> Iterator[None]:
    try:
        _runtime.suspend_hooks(True)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        _runtime.suspend_hooks(False)


def numpys_seconds(hook: str, made: Sketch, our_seconds: float, allowance: float) -> float | None:
    """For one call, within about `allowance`. None if even a part needs too much memory."""
    whole = scalable(hook, made)
    work = math.prod(whole.sizes.values())
    wanted = min(1, _FIRST_SECONDS / max(our_seconds, 1e-9), _FIRST_WORK / work)
    seconds, done = None, 0.0
    while True:
        arrays, fraction = whole.cut_to(wanted)
        while (size := sum(_memory_sizes(arrays).values())) > _MAX_BYTES and wanted * work > 1:
            wanted *= 0.9 * _MAX_BYTES / size
            arrays, fraction = whole.cut_to(wanted)
        if size > _MAX_BYTES or fraction < min(1, 1.5 * done):
            return seconds
        start = perf_counter()
        args, kwargs = _arguments(made, arrays)
        filling = perf_counter() - start
        each = _timed(made.function, args, kwargs, allowance)
        del args, kwargs
        seconds, done = each / fraction, fraction
        if fraction == 1:
            return seconds
        wanted = min(1, fraction * min(_MAX_GROWTH, allowance / (filling + 2 * each)))


def _timed(function: Any, args: Any, kwargs: Any, allowance: float) -> float:
    """The first run wakes threads and warms caches, so it counts only if it is the only one.

    A mean, since our own times are totals, which a busy machine's delays are part of too.
    """
    times: list[float] = []
    while len(times) < _MAX_REPEATS:
        start = perf_counter()
        result = function(*args, **kwargs)
        times.append(perf_counter() - start)
        del result  # our own times do not include its release either
        if sum(times) > (min(allowance, _ENOUGH_SECONDS) if len(times) > 1 else allowance):
            break
    return statistics.fmean(times[1:] or times)


def _memory_sizes(arrays: list[ArraySketch]) -> dict[int, int]:
    """In bytes."""
    sizes: dict[int, int] = {}
    for x in arrays:
        low, high = span(x.shape, x.strides, x.dtype.itemsize)
        sizes[x.memory] = max(high - low, sizes.get(x.memory, 0))
    return sizes


def _arguments(made: Sketch, arrays: list[ArraySketch]) -> tuple[Any, dict[str, Any]]:
    dtypes = {x.memory: x.dtype for x in reversed(arrays)}
    memories = {x: _numbers(dtypes[x], size) for x, size in _memory_sizes(arrays).items()}
    views = []
    for x in arrays:
        offset = -span(x.shape, x.strides, x.dtype.itemsize)[0]
        views.append(np.ndarray(x.shape, x.dtype, memories[x.memory], offset, x.strides))
    if made.function.__name__.startswith(_NEED_A_HEAVY_DIAGONAL):
        side = views[0].shape[-1]
        views[0][..., range(side), range(side)] = 3 * side
    unused = iter(views)

    def filled(x: Any) -> Any:
        if type(x) is ArraySketch:
            return next(unused)
        return tuple(map(filled, x)) if type(x) is tuple else x

    return filled(made.args), {name: filled(x) for name, x in made.kwargs}


def _numbers(dtype: np.dtype[Any], size: int) -> np.ndarray:
    """Near 1 or -1, so that repeats in place neither overflow nor become subnormal."""
    count, random = -(-size // dtype.itemsize), np.random.default_rng(0)
    parts = random.uniform(-0.5, 0.5, (2, min(count, _PERIOD)))
    parts += np.copysign(0.75, parts)
    period = {"c": parts[0] + 1j * parts[1], "f": parts[0], "b": parts[0] > 0}.get(dtype.kind)
    period = (np.abs(parts[0]) * 20 - 14).round() if period is None else period
    return np.resize(period.astype(dtype), count)
