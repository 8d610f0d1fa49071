"""How much work the commands that time shapes take on. docs/cli.md states these limits."""

import contextlib
import math
import os
import sys
from pathlib import Path

from ..._core.dtypes import kind_of, needs_numpy
from ..shapes import AnyShape, Shape
from ..words import Sizes, parse_dtype

MAX_SHAPES = 10_000
# In one call: a product of 32768 square, or of 4096 where NumPy has only a plain loop to compare.
MAX_MULTIPLY_ADDS = 2**45
MAX_MULTIPLY_ADDS_WITHOUT_BLAS = 2**36

# Where a container sees its own limit, under cgroups v2 and v1.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLarge(ValueError):
    """Says which limit a shape is past."""


def require_fit_to_bench(shape: AnyShape, memory: int) -> None:
    dtype = parse_dtype(shape.dtype)
    has_blas = kind_of(dtype) in "fc" and not needs_numpy(dtype)
    is_quick = has_blas or (isinstance(shape, Shape) and shape.function == "add")
    _require_work(shape, MAX_MULTIPLY_ADDS if is_quick else MAX_MULTIPLY_ADDS_WITHOUT_BLAS)
    # The peers convert the inputs, halves to float32, and comparing results takes temporaries.
    elements = 2 * _input_elements(shape) + 5 * _result_elements(shape)
    _require_memory(elements * max(dtype.itemsize, 4), memory)


def require_fit_to_tune(shape: AnyShape, memory: int) -> None:
    _require_work(shape, MAX_MULTIPLY_ADDS)
    elements = _input_elements(shape) + _result_elements(shape)
    _require_memory(2 * elements * parse_dtype(shape.dtype).itemsize, memory)  # filling copies


def usable_memory() -> int:
    """Bytes: the least of the machine's, the container's and this process's limits."""
    if sys.platform == "win32":
        from ..._cpu.machine.windows import physical_memory

        return physical_memory()
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # it is absent, or says "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY)


def _elements(sizes: Sizes) -> int:
    """An empty axis counts as one, because NumPy may still loop over the others."""
    return math.prod(max(size, 1) for size in sizes)


def _input_elements(shape: AnyShape) -> int:
    return sum(map(_elements, shape.inputs))


def _result_elements(shape: AnyShape) -> int:
    """For a contraction, those of its largest pair."""
    if isinstance(shape, Shape):
        return _elements(shape.result())
    return max(cost.elements for cost in shape.costs())


def _multiply_adds(shape: AnyShape) -> int:
    if isinstance(shape, Shape):
        inner = {"matmul": shape.a[-1:], "gram": shape.a[-2:-1], "add": ()}[shape.function]
        return _elements(shape.result() + inner)
    # Pairs cannot be ordered for a result that is too big for an array.
    least = _elements(shape.result())
    return least if least > MAX_MULTIPLY_ADDS else sum(x.multiply_adds for x in shape.costs())


def _require_work(shape: AnyShape, limit: int) -> None:
    if _multiply_adds(shape) > limit:
        raise TooLarge(f"it is past the limit of {limit:.2g} multiply-adds in one call")


def _require_memory(needed: int, memory: int) -> None:
    if needed > memory:
        raise TooLarge(f"it needs {needed / 2**30:,.1f} GiB of memory, of {memory / 2**30:,.1f}")
