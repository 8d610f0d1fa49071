"""Prints, as lines of JSON, what cuBLAS does on this GPU where its manual is silent."""

import functools
import itertools
import json
from unittest import mock

import cupy
import ml_dtypes
import numpy as np

import gemmsmith as gs
from gemmsmith._cuda import compiler, driver, stacks, status

SIZES = [(1, 64, 64), (64, 1, 64), (64, 64, 1), (5, 3, 7), (8, 4, 12), (64, 64, 64)]
SPAN = 2**31  # elements, at which one of cuBLASLt 13.6's float32 algorithms fails


def filled(shape, value, dtype):
    return cupy.asarray(np.full(shape, value, dtype))


def route(*args, **kwargs):
    """How cuBLASLt takes this product: as it is, with help, or not at all."""
    try:
        text = str(gs.plan(gs.gemm, *args, algorithm="cublaslt", **kwargs))
    except ValueError:
        return "no algorithm"
    helps = [name for name in ("copied", "second pass") if name in text]
    return " and ".join(helps) or "direct"


def int8_routes():
    return {
        f"{m}x{n}x{k}": route(filled((m, k), 1, "i1"), filled((n, k), 1, "i1").T, dtype="int32")
        for m, n, k in SIZES
    }


def epilogue_routes():
    routes = {}
    dtypes = map(np.dtype, ("float16", ml_dtypes.bfloat16, "float32", "float64"))
    for dtype, activation, (m, n, k) in itertools.product(dtypes, (None, "relu", "gelu"), SIZES):
        a, b, bias = (filled(shape, 1, dtype) for shape in ((m, k), (k, n), (n,)))
        routes[f"{dtype} {activation} {m}x{n}x{k}"] = route(a, b, bias=bias, activation=activation)
    return routes


def special_values():
    x = filled((64, 64), complex(np.inf, 1), "complex64")
    doubled = gs.plan(gs.add, x, x, algorithm="geam")(x, x)
    return {"inf+1j doubled by geam": str(doubled[0].get()[0])}


def verdict(a, b, shape, value, algorithm="cublaslt"):
    """Of a product whose every element must be `value`. The plan tells of failed launches."""
    out = filled(shape, np.nan, "float32")
    plan = gs.plan(gs.matmul, a, b, out, algorithm=algorithm)
    plan(a, b, out)
    return {"agrees": bool((out.get() == value).all()), "plan": str(plan)}


def long_stack(count, is_split):
    """Unsplit, it shows whether cuBLASLt needs the split."""
    a = filled((count, 16, 16), 2, "float32")
    with mock.patch.object(stacks, "MAX_MATRICES", stacks.MAX_MATRICES if is_split else count):
        return verdict(a, a, a.shape, 64)


def wide_span(elements):
    """Two of the 16 columns of a tall matrix, times a column."""
    try:
        tall = cupy.empty((elements // 16, 16), "float32")
    except MemoryError:
        return {"skipped": "too big for this GPU's memory"}
    gs.geam(cupy.asarray(np.arange(1, 17, dtype="float32")), out=tall)
    return verdict(tall[:, :2], filled((2, 1), 3, "float32"), (len(tall), 1), 9)


def through_ptx():
    """The way that a GPU newer than NVRTC takes."""
    target = mock.patch.object(compiler, "target_for", lambda _: "compute_75")
    with target, mock.patch.object(driver, "_devices", {}):
        a = filled((9000, 3), 2, "float32")
        return verdict(a.T, a, (3, 3), 36_000, "dot")


def cases():
    """Names, and functions that return what they find."""
    stack_probes = itertools.product((True, False), (65_535, 65_536, 140_000))
    return [
        ("system", lambda: dict(status.describe())),
        ("special values", special_values),
        ("int8", int8_routes),
        ("bias and activation", epilogue_routes),
        ("a kernel through PTX", through_ptx),
        *(
            (
                f"a stack of {n}{'' if split else ', unsplit'}",
                functools.partial(long_stack, n, split),
            )
            for split, n in stack_probes
        ),
        *((f"a span of {n} elements", functools.partial(wide_span, n)) for n in (SPAN - 16, SPAN)),
    ]


if __name__ == "__main__":
    for name, probe in cases():
        print(json.dumps({"name": name, **probe()}), flush=True)
