"""Prints, as JSON, what cuBLAS does on this GPU where its manual is silent."""

import itertools
import json

import cupy
import ml_dtypes
import numpy as np

import gemmsmith as gs
from gemmsmith._cuda import status

SIZES = [(1, 64, 64), (64, 1, 64), (64, 64, 1), (5, 3, 7), (8, 4, 12), (64, 64, 64)]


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
    nan = filled((64, 64), np.nan, "float32")
    infinite = filled((64, 64), complex(np.inf, 1), "complex64")
    results = {
        "NaN through fused ReLU": gs.gemm(nan, nan, activation="relu"),
        "inf+1j doubled by geam": gs.add(infinite, infinite),
    }
    return {name: str(result[0].get()[0]) for name, result in results.items()}


def findings():
    return {
        "system": dict(status.describe()),
        "special values": special_values(),
        "int8": int8_routes(),
        "bias and activation": epilogue_routes(),
    }


if __name__ == "__main__":
    print(json.dumps(findings(), indent=2))
