"""The GPU benchmark's cases, each with the speed that gemmsmith aims for."""

import functools
import importlib.util
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

import gemmsmith as gs

Calls = dict[str, Callable[[], Any]]

OURS = "gemmsmith"
_WIDTHS = (1, 2, 4, 8, 16, 32)
# These show where the planner should stop choosing `dot`.
_AROUND_THRESHOLDS = [
    ("complex128", 8, 8),
    ("float16", 8, 8),
    ("float16", 16, 16),
    ("float32", 1, 32),
    ("float64", 48, 48),
]
# The dtype, the storage order, the width, and whether there are weights.
_GRAMS = [
    ("float64", "C", 8, False),
    ("float64", "F", 32, False),
    ("float32", "C", 16, False),
    ("float32", "C", 32, False),
    ("float32", "C", 8, True),
    ("float16", "C", 8, False),
]
_OF_BANDWIDTH, _SHORT_SUMS_OF_BANDWIDTH = 0.85, 0.8


class Sizes(NamedTuple):
    sum_side: int = 10_000
    square_side: int = 8192
    skinny_bytes: int = 1 << 30  # of both factors together
    shallow_depths: tuple[int, ...] = (1 << 11, 1 << 13, 1 << 16)
    contraction_side: int = 64


class Aim(NamedTuple):
    """gemmsmith should take at most `ratio` times the time of the call named `rival`."""

    rival: str
    ratio: float


class Contest(NamedTuple):
    calls: Calls  # OURS and "cupy" compute the same
    aims: tuple[Aim, ...] = ()


def contests(sizes: Sizes) -> Iterator[tuple[str, Callable[[], Contest]]]:
    """Names, and functions that allocate the operands."""
    side = sizes.sum_side
    for name in _SUMS:
        yield f"{name}, complex128 {side}", functools.partial(_sum, name, side)
    for form in _HALF_SUMS:
        yield f"{form}, float16 {2 * side}", functools.partial(_half_sum, form, 2 * side)
    yield "small product, float32 16", _small_product
    yield "query of 128 against 1024 centres", _single_query
    for dtype, order, width in itertools.product(("float32", "float64"), "CF", _WIDTHS):
        yield _skinny_case(dtype, order, width, width, sizes.skinny_bytes, has_aims=True)
    for dtype, order, width, is_weighted in _GRAMS:
        name = f"{'weighted ' * is_weighted}gram, {dtype} {width} {order}"
        yield name, functools.partial(_gram, dtype, order, width, is_weighted, sizes.skinny_bytes)
    for dtype, m, n in _AROUND_THRESHOLDS:
        yield _skinny_case(dtype, "C", m, n, sizes.skinny_bytes, has_aims=False)
    for depth in sizes.shallow_depths:
        yield _skinny_case("float32", "C", 8, 8, depth * 16 * 4, has_aims=False)
    for dtype in ("float16", "float32", "float64"):
        side = sizes.square_side
        yield f"square, {dtype} {side}", functools.partial(_square, dtype, side)
    for subscripts, shapes in _contractions(sizes.contraction_side).items():
        yield f"einsum {subscripts}, float32", functools.partial(_einsum, subscripts, shapes)
    for subscripts, shapes in _short_sums(sizes.contraction_side**4).items():
        contest = functools.partial(_einsum, subscripts, shapes, is_bound_by_memory=True)
        yield f"short sums {subscripts}, float32", contest
    for side in (sizes.square_side // 2, sizes.square_side // 2 + 1):
        yield f"square, int8 {side}", functools.partial(_int8_square, side)


def random(shape: tuple[int, ...], dtype: str) -> Any:
    draw = functools.partial(cupy.random.standard_normal, shape, dtype="float32")
    return (draw() + 1j * draw() if np.dtype(dtype).kind == "c" else draw()).astype(dtype)


def _with_torch(function: Callable[..., Any], *operands: Any) -> Calls:
    if not importlib.util.find_spec("torch"):
        return {}
    import torch

    if not torch.cuda.is_available():
        return {}
    return {"torch": functools.partial(function, *map(torch.from_dlpack, operands))}


def _uncached(call: Callable[[], Any]) -> Callable[[], Any]:
    context = gs.Context(cache_size=0)

    def run() -> Any:
        with context:
            return call()

    return run


# Ours, then the same in the words that CuPy and PyTorch share.
_SUMS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "a.T + b": (gs.matrix_transpose, lambda b: b, lambda a, b: a.T + b),
    "a.H + b": (gs.adjoint, lambda b: b, lambda a, b: a.T.conj() + b),
    "a.T + b.H": (gs.matrix_transpose, gs.adjoint, lambda a, b: a.T + b.T.conj()),
}


def _sum(name: str, side: int) -> Contest:
    left, right, plainly = _SUMS[name]
    a, b, out = (random((side, side), "complex128") for _ in range(3))
    calls: Calls = {
        OURS: lambda: gs.add(left(a), right(b), out),
        "untransposed": lambda: gs.add(a, b, out),
        "cupy": lambda: plainly(a, b),
        **_with_torch(plainly, a, b),
    }
    return Contest(calls, (Aim("untransposed", 1.1), *[Aim("cupy", 1 / 3)] * (name == "a.T + b")))


_HALF_SUMS: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {
    "a + b": lambda a, b: (a, b),
    "a + row": lambda a, b: (a, b[0]),
    "a.T + b": lambda a, b: (a.T, b),
}


def _half_sum(form: str, side: int) -> Contest:
    a, b, out = (random((side, side), "float16") for _ in range(3))
    x, y = _HALF_SUMS[form](a, b)
    calls: Calls = {
        OURS: lambda: gs.add(x, y, out),
        "copy": _copy(x.nbytes + y.nbytes + out.nbytes),
        "cupy": lambda: x + y,
        **_with_torch(operator.add, x, y),
    }
    return Contest(calls, (Aim("copy", 1 / _OF_BANDWIDTH),))


def _copy(size: int) -> Callable[[], Any]:
    """Moves `size` bytes, half of them each way."""
    source, target = cupy.cuda.alloc(size // 2), cupy.cuda.alloc(size // 2)
    return lambda: target.copy_from_device_async(source, size // 2)


def _tall(k: int, width: int, dtype: str, order: str) -> Any:
    return random((k, width), dtype) if order == "C" else random((width, k), dtype).T


def _gram(dtype: str, order: str, width: int, is_weighted: bool, size: int) -> Contest:
    k = size // ((width + is_weighted) * np.dtype(dtype).itemsize)
    a, weights = _tall(k, width, dtype, order), random((k,), dtype) if is_weighted else None
    if dtype == "float16":
        gs.geam(a, alpha=2**-5, out=a)  # or the diagonal overflows
    library = gs.plan(gs.gram, a, weights=weights, algorithm="cublaslt")
    calls: Calls = {
        OURS: lambda: gs.gram(a, weights=weights),
        "cublaslt": lambda: library(a, weights=weights),
        "copy": _copy(size),
        "cupy": lambda: a.T @ (a if weights is None else a * weights[:, None]),
    }
    return Contest(calls, (Aim("copy", 1 / _OF_BANDWIDTH), Aim("cublaslt", 1)))


def _int8_square(side: int) -> Contest:
    """An odd side shows what padding costs. CuPy has no quick int8 product, so it takes floats."""
    a, b = random((side, side), "int8"), random((side, side), "int8").T
    x, y = (gs.geam(z, dtype="float32") for z in (a, b))
    return Contest({OURS: lambda: gs.matmul(a, b, dtype="int32"), "cupy": lambda: x @ y})


def _contractions(n: int) -> dict[str, list[tuple[int, ...]]]:
    return {
        "bqhd,bkhd->bhqk": [(4, 16 * n, n // 4, n)] * 2,  # a stack with two strides
        "aebf,dfce->abcd": [(n, n, n, n)] * 2,  # both factors must be copied
        "ki,k,kj->ij": [(n**4, 8), (n**4,), (n**4, 8)],
    }


def _short_sums(n: int) -> dict[str, list[tuple[int, ...]]]:
    return {
        "nik,nkj->nij": [(n, 3, 3)] * 2,
        "nk,kj->nj": [(2 * n, 3), (3, 3)],
        "ij,ij->i": [(2 * n, 3)] * 2,
        "ij,ajb->aib": [(2, 2), (n // 4, 2, 16)],  # a gate on a state vector
        "nij,njk,nlk->nil": [(n // 2, 3, 3)] * 3,
    }


def _einsum(
    subscripts: str, shapes: list[tuple[int, ...]], is_bound_by_memory: bool = False
) -> Contest:
    operands = [random(shape, "float32") for shape in shapes]
    calls: Calls = {
        OURS: lambda: gs.einsum(subscripts, *operands),
        "cupy": lambda: cupy.einsum(subscripts, *operands, optimize=True),
        **_with_torch(lambda *x: sys.modules["torch"].einsum(subscripts, *x), *operands),
    }
    if not is_bound_by_memory:
        return Contest(calls, (Aim("cupy", 1),))
    calls["copy"] = _copy(sum(x.nbytes for x in (*operands, calls[OURS]())))
    return Contest(calls, (Aim("cupy", 1), Aim("copy", 1 / _SHORT_SUMS_OF_BANDWIDTH)))


def _small_product() -> Contest:
    a, b = random((16, 16), "float32"), random((16, 16), "float32")
    calls: Calls = {
        OURS: functools.partial(gs.matmul, a, b),
        "uncached": _uncached(lambda: gs.matmul(a, b)),
        "cupy": functools.partial(operator.matmul, a, b),
        **_with_torch(operator.matmul, a, b),
    }
    return Contest(calls, (Aim("uncached", 0.5), Aim("cupy", 1)))


def _single_query() -> Contest:
    """Rotates a vector, then scores it: each centre's squared distance, less a constant."""
    operands = [random(shape, "float32") for shape in ((128,), (128, 128), (1024, 128), (1024,))]
    query, rotation, centres, norms = operands

    def ours() -> Any:
        return gs.gemm(centres, gs.matmul(rotation, query), c=norms, alpha=-2)

    def plainly(query: Any, rotation: Any, centres: Any, norms: Any) -> Any:
        return norms - 2 * (centres @ (rotation @ query))

    peers: Calls = {
        "cupy": functools.partial(plainly, *operands),
        **_with_torch(plainly, *operands),
    }
    return Contest({OURS: ours, "uncached": _uncached(ours), **peers})


def _skinny_case(
    dtype: str, order: str, m: int, n: int, size: int, has_aims: bool
) -> tuple[str, Callable[[], Contest]]:
    k = size // ((m + n) * np.dtype(dtype).itemsize)

    def contest() -> Contest:
        a, b = _tall(k, m, dtype, order), _tall(k, n, dtype, order)
        adjoint = gs.adjoint(a)
        forced = {x: gs.plan(gs.matmul, adjoint, b, algorithm=x) for x in ("dot", "cublaslt")}

        def plainly(a: Any, b: Any) -> Any:
            return (a.conj().T if dtype.startswith("complex") else a.T) @ b

        calls: Calls = {
            OURS: lambda: gs.matmul(adjoint, b),
            **{name: functools.partial(plan, adjoint, b) for name, plan in forced.items()},
            "copy": _copy(size),
            "cupy": lambda: plainly(a, b),
            **_with_torch(plainly, a, b),
        }
        return Contest(calls, (Aim("copy", 1 / _OF_BANDWIDTH), Aim("cublaslt", 1)) * has_aims)

    return f"a.H @ b, {dtype} {m}x{n}x{k} {order}", contest


def _square(dtype: str, side: int) -> Contest:
    a, b = random((side, side), dtype), random((side, side), dtype)
    calls: Calls = {OURS: lambda: gs.matmul(a, b), "cupy": lambda: a @ b}
    return Contest({**calls, **_with_torch(operator.matmul, a, b)}, (Aim("torch", 1.02),))
