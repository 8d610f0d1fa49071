"""The cases of a plain `gemmsmith bench`."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import gemmsmith as gs

from ..._api.tuning.random_arrays import random_values
from ..samples import sample
from ..shapes import AnyShape, Shape, parse, parse_any
from .contests import Contest, contest_for, einsum_contest
from .peers import tensor, torch

GROUPS = ("large", "small", "sums", "skinny", "stacks", "dtypes", "contractions")


class Case(NamedTuple):
    group: str
    name: str
    prepare: Callable[[], Contest]  # allocates, so that only one case's operands exist at a time


def case_for(shape: AnyShape, group: str) -> Case:
    if isinstance(shape, Shape):
        return Case(group, str(shape), partial(contest_for, shape))
    return Case(group, str(shape), partial(einsum_contest, shape))


def cases_in(group: str) -> list[Case]:
    has_bfloat16 = importlib.util.find_spec("ml_dtypes") is not None
    shapes = [parse_any(text) for text in _SHAPES[group] if has_bfloat16 or "bfloat16" not in text]
    others = [Case(group, name, prepare) for name, prepare in _OTHERS.get(group, {}).items()]
    return [*(case_for(shape, group) for shape in shapes), *others]


def transposed_sums() -> list[str]:
    """Powers of two and their neighbours, whose strides treat the caches very differently."""
    sizes = (1000, 1024, 2000, 2048, 3000, 4096, 6000, 8192)
    return [f"add {size + extra}" for size in sizes for extra in (0, 1)]


def _weighted_gram() -> Contest:
    _, (a,), _ = sample(parse("float32 gram 50000x64"))
    weights = random_values(len(a), a.dtype, seed=1)

    def by_torch() -> list[Callable[[], object]]:
        x, w = tensor(a), tensor(weights)
        return [lambda: (x.T * w) @ x]

    return Contest(partial(gs.gram, a, weights=weights), [lambda: (a.T * weights) @ a], by_torch)


def _int8_into_int32() -> Contest:
    _, (a, b), _ = sample(parse("int8 512"))
    return Contest(
        partial(gs.matmul, a, b, dtype=np.dtype(np.int32)),
        # Exact here, because no sum reaches 2**24.
        [lambda: (a.astype(np.float32) @ b.astype(np.float32)).astype(np.int32)],
        lambda: [partial(torch()._int_mm, tensor(a), tensor(b))],
    )


def _real_by_complex() -> Contest:
    _, (_, b), out = sample(parse("complex128 400"))
    a = random_values(b.size, np.dtype(np.float64)).reshape(b.shape)

    def by_torch() -> list[Callable[[], object]]:
        x, y, z = map(tensor, (a, b, out))
        return [lambda: torch().matmul(x.to(y.dtype), y, out=z)]

    return Contest(partial(gs.matmul, a, b, out), [partial(np.matmul, a, b, out)], by_torch)


def _dense_layer() -> Contest:
    _, (a, b), out = sample(parse("float32 2048x256x96"))
    bias = random_values(b.shape[1], b.dtype, seed=2)

    def by_numpy() -> object:
        np.add(np.matmul(a, b, out), bias, out)
        return np.maximum(out, 0, out=out)

    def by_torch() -> list[Callable[[], object]]:
        v, x, y, z = map(tensor, (bias, a, b, out))
        return [lambda: torch().addmm(v, x, y, out=z).relu_()]

    ours = partial(gs.gemm, a, b, bias=bias, activation="relu", out=out)
    return Contest(ours, [by_numpy], by_torch)


def _packed_weights() -> Contest:
    _, (a, b), out = sample(parse("float32 16x768x768 NT"))
    return Contest(
        partial(gs.matmul, a, gs.pack(b), out),
        [partial(np.matmul, a, b, out)],
        lambda: [partial(torch().matmul, tensor(a), tensor(b), out=tensor(out))],
    )


_SHAPES = {
    "large": [
        "float64 1024",
        "float32 1500",
        "float64 777x999x555 TN",
        "complex128 500",
        "float32 200 NT",
    ],
    "small": ["float64 4", "float32 10", "float32 20 NT", "float64 48", "float64 3x3 @ 3"],
    "sums": [
        "float64 add 2048 TN",
        "float64 add 2049 TN",
        "float32 add 3000 TTN",
        "complex128 add 999 CN",
        "float64 add 1000 NN",
        "float64 add 8 NN",
    ],
    "skinny": [
        "float64 4x4x1e6 TN",
        "float32 24x24x2e5 TN",
        "float64 1e6x3x3 NT",
        "float32 6x1536x1536 NT",
        "float32 3000x3000 @ 3000",
        "float64 gram 5e5x12",
    ],
    "stacks": [
        "float64 50000x3x3x3",
        "float32 50000x4x4x4 NT",
        "float64 900x24x24x24",
        "float32 12x12 @ 5000x12x40",
    ],
    "dtypes": ["float16 400", "bfloat16 400", "int32 256", "int64 256"],
    "contractions": [
        "einsum aebd,ce->dcba abde=32 c=24",
        "einsum imae,mbej->ijab ijm=10 abe=48",
        "einsum jl,eilk->eijk e=2000 ijkl=8",
        "einsum eqi,eqj,eq->eij e=10000 ijq=8",
        "einsum nij,njk,nlk->nil n=50000 ijkl=3",
        "complex128 einsum ij,ajb->aib a=16384 b=16 ij=2",
        "float32 einsum bqhd,bkhd->bhqk b=4 d=32 h=12 kq=128",
        "einsum ij,ij->i i=500000 j=3",
        "einsum abc,cd,dbe->ae abcde=8",
    ],
}
_OTHERS = {
    "skinny": {"float32 gram 50000x64, weighted": _weighted_gram},
    "dtypes": {
        "int8 512x512x512 into int32": _int8_into_int32,
        "float64 @ complex128, 400x400": _real_by_complex,
        "float32 2048x256x96, bias, ReLU": _dense_layer,
        "float32 16x768 @ packed 768x768": _packed_weights,
    },
}
