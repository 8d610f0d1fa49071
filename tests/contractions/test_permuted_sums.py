"""Sums of operands whose many short axes lie in different orders."""

import numpy as np
from support.marks import sweep
from support.operands import whole
from support.oracle import assert_same, expected

import gemmsmith as gs

SHAPES = [(2,) * 17, (3,) * 10, (4,) * 8, (2, 5, 3, 2, 7, 2, 4, 3, 2, 3)]
DTYPES = ["complex128", "float32", "int8"]


@sweep("shape, dtype", SHAPES, DTYPES, quick=[(SHAPES[0], "complex128"), (SHAPES[3], "float32")])
def test_any_order_of_axes(shape, dtype):
    rng = np.random.default_rng(len(shape))

    def stored(axes):
        return whole([shape[axis] for axis in axes], dtype).transpose(np.argsort(axes))

    plain = np.arange(len(shape))
    for first, second in (plain[::-1], plain), (rng.permutation(plain), rng.permutation(plain)):
        a, b, out = stored(first), stored(second), stored(plain)
        for function, args, keywords in [
            (gs.geam, (a,), {"out": out}),
            (gs.geam, (a, b), {"alpha": 2, "beta": -3, "out": out}),
            (gs.add, (a, b), {}),
            (gs.subtract, (a, b), {"out": b}),
        ]:
            wanted = expected(function, *args, **keywords)
            assert_same(function(*args, **keywords), wanted)


@sweep("shape", [(x,) for x in SHAPES[:3]], quick=[(SHAPES[0],)])
def test_an_out_that_is_an_input_in_another_order(shape):
    [shape] = shape
    axes = np.arange(len(shape))
    for order in axes[::-1], np.roll(axes, 1), [1, 0, *axes[2:]]:
        x = whole(shape)
        for function, args in (gs.geam, (x.transpose(order),)), (gs.add, (x, x.transpose(order))):
            wanted = expected(function, *args)
            assert_same(function(*args, out=x), wanted)
