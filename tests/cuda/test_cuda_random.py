"""Seeded random calls, for the combinations that nobody thought of."""

import numpy as np
import pytest
from support.operands import laid_out, whole
from support.seeds import generator

import gemmsmith as gs

LAYOUTS = ["rows", "rows", "columns", "columns", "padded", "strided", "reversed"]


def random_call(random, dtype):
    def pick(*options):
        return options[random.integers(len(options))]

    def array(shape):
        order = random.permutation(len(shape)) if random.random() < 0.2 else np.arange(len(shape))
        stored = laid_out(whole([shape[axis] for axis in order], dtype), pick(*LAYOUTS))
        return stored.transpose(np.argsort(order))

    def operand(stack, core=()):
        shape = tuple(pick(size, size, 1) for size in stack[pick(0, 0, 1) :]) + core
        x = array(shape)
        x = np.broadcast_to(x, stack + core) if random.random() < 0.1 else x
        return gs.conj(x) if random.random() < 0.3 else x

    stack, (m, n, k) = pick((), (), (2,), (3, 2), (1, 2)), (pick(1, 4, 4, 33) for _ in range(3))
    function = pick(gs.gemm, gs.gemm, gs.geam, gs.gram)
    shape = (*stack, n if function is gs.gram else m, n)
    out = array(shape)
    named = {"out": out}
    named |= {"alpha": pick(0, 1, 1, -1, 2), "beta": pick(0, 1, -1, 3)}

    def addend():
        return pick(out, gs.conj(out), out[..., ::-1], operand(shape), operand(stack, shape[-2:]))

    if function is gs.geam:
        return function, [addend(), pick(None, addend(), addend())], named
    if function is gs.gram:
        named |= {"weights": pick(None, whole((*stack, k), dtype).real), "c": pick(None, addend())}
        return function, [operand(stack, (k, n))], named
    named |= {"c": pick(None, addend()), "bias": pick(None, None, array((n,)), addend())}
    named["activation"] = pick(None, None, "relu") if np.dtype(dtype).kind == "f" else None
    a = out if k == n and random.random() < 0.2 else operand(stack, (m, k))
    return function, [a, operand(stack, (k, n))], named


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_random_calls(gpu, dtype):
    random = generator()
    for number in range(150):
        function, args, named = random_call(random, dtype)
        print("call", number)
        gpu.check(function, *args, **named)
