"""What `startup` runs in its new processes."""

import itertools
import operator
import random
import time

import numpy as np

from ..._api.tuning.random_arrays import random_values
from ..._cpu.jit import compiler
from ..._runtime import matmul
from ..samples import sample
from . import random_problems

_LARGEST_SMALL = 40


def compiling(count: int) -> list[float]:
    """Seconds spent compiling for assorted float64 products, and how many kernels that made."""
    for shape in random_problems.shapes(count, seed=0, dtypes=["float64"]):
        function, inputs, out = sample(shape)
        function(*inputs, out)
    return [compiler.statistics.compile_seconds, compiler.statistics.compiled]


def ragged_loop(count: int) -> list[float]:
    """Seconds for a loop over distinct small shapes: ours, then NumPy's."""
    sizes = range(1, _LARGEST_SMALL + 1)
    left, right = (
        {
            (rows, cols): random_values(rows * cols, np.dtype(float), seed).reshape(rows, cols)
            for rows, cols in itertools.product(sizes, repeat=2)
        }
        for seed in range(2)
    )
    shapes = random.Random(0).sample(list(itertools.product(sizes, repeat=3)), count)
    pairs = [(left[m, k], right[k, n]) for m, n, k in shapes]

    times = []
    for multiply in (matmul, operator.matmul):
        multiply(*pairs[0])  # loading LLVM is part of the first product, which is timed apart
        started = time.perf_counter()
        for a, b in pairs:
            multiply(a, b)
        times.append(time.perf_counter() - started)
    return times
