"""With any Packed, a row's bits do not depend on the size of its batch; and its size is fair."""

import functools
import tracemalloc

import numpy as np
import pytest
from support.algorithms import results
from support.families import BEST, FAMILIES, family_in_force
from support.marks import sweep
from support.operands import noise
from support.oracle import assert_same_bits

import gemmsmith as gs

PACKERS = {
    "pack": gs.pack,
    "weights": gs.quantize,
    "activations": functools.partial(gs.quantize, activations=True),
}
# In panels, by rows and by columns; and long enough to be split, and to be summed in float64.
SHAPES = [(1100, 250), (700, 20), (40_000, 2), (40_000, 15), (3, 3), (777, 5)]


def check(packer, shape, dtype):
    b = PACKERS[packer](noise(shape, dtype))
    a, bias = noise((130, shape[0]), dtype), noise(shape[1], dtype)
    wanted = gs.gemm(a, b, bias=bias)
    for rows in 0, slice(3, 5), slice(16), slice(None):
        for result in results(gs.gemm, a[rows], b, bias=bias, hot=rows != slice(3, 5)):
            assert_same_bits(result, wanted[rows])
    stack = np.asfortranarray(a[:12].reshape(3, 4, -1))
    assert_same_bits(gs.gemm(stack, b, bias=bias).reshape(12, -1), wanted[:12])


@sweep(
    ("packer", "shape", "family"),
    PACKERS,
    SHAPES,
    dict.fromkeys([BEST, FAMILIES[1], "generic"]),
    quick=[("pack", SHAPES[2], BEST), *((x, SHAPES[0], BEST) for x in PACKERS)],
)
def test_a_row_has_the_same_bits_in_any_batch(packer, shape, family):
    with family_in_force(family):
        check(packer, shape, "float32")


@sweep(
    ("dtype", "shape"), ["float64", "complex64", "bfloat16"], [*SHAPES[:3], SHAPES[-1]], quick=[]
)
def test_in_other_dtypes(dtype, shape):
    check("pack", shape, dtype)


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("shape", [(60_000, 1), (20_000, 65), (4000, 257), (1, 100_000)], ids=str)
def test_it_takes_little_more_memory_than_its_elements(packer, shape):
    b = np.ones(shape, np.int8)
    tracemalloc.start()
    try:
        packed = PACKERS[packer](b)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1.3 * b.nbytes + 12 * packed.shape[1]
