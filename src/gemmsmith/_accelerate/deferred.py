"""Has NumPy redo the matrices of a stack that our kernels have left to it.

Those are singular, indefinite, not finite or extreme in size, or so nearly so that rounding would
decide. It runs under `np.linalg`'s own `errstate`, so errors and warnings are NumPy's.
"""

import math
from typing import Any

import numpy as np

_CHUNK_ELEMENTS = 1 << 18  # of each operand, so that the copies do not grow with the stack


def finish(
    gufunc: Any, signature: str, a: Any, b: Any, results: tuple[Any, ...], overwrites_a: bool
) -> None:
    given = [a] if b is None else [a, b]
    cores = [2 if "," in x else 1 for x in gufunc.signature.partition("->")[0].split("),")]
    stack = np.broadcast_shapes(*(x.shape[:-n] for x, n in zip(given, cores, strict=True)))
    inputs = [np.broadcast_to(x, stack + x.shape[-n:]) for x, n in zip(given, cores, strict=True)]
    marks = results[0][(..., *[0] * (results[0].ndim - len(stack)))]
    step = max(1, _CHUNK_ELEMENTS * marks.size // max(x.size for x in (*inputs, *results)))
    for start in range(0, math.prod(stack), step):
        places = np.unravel_index(
            start + np.isnan(marks.flat[start : start + step]).nonzero()[0], stack
        )
        if not places[0].size:
            continue
        chosen = [x[places] for x in inputs]
        answers = gufunc(*chosen, signature=signature, subok=True)  # the hook leaves such a call
        for result, answer in zip(results, answers if gufunc.nout > 1 else [answers], strict=True):
            result[places] = answer
        if overwrites_a:
            a[places] = chosen[0]
