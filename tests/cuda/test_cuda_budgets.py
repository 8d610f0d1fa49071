"""Holds the kernels' machine code to budgets, since there is no GPU here to time them on.

An H100 issues about 9 instructions, counted for each thread, in the time that its memory delivers a
byte. A kernel must stay well under that to keep the memory busy. Each budget is about a fifth above
what NVRTC 13 gives, so that another version passes and a real loss does not.
"""

import numpy as np
import pytest
from machine_code import machine_code, named
from sources import dot_kernel, nest_kernel, sum_kernel
from support.operands import BFLOAT16

import gemmsmith as gs

THREADS = 256
# The arguments of dot_kernel; then at most so many registers, and instructions for each byte.
DOTS = {
    "float32 1": (("f4", 1, 1), 64, 0.9),
    "float32 13": (("f4", 13, 13), 128, 4.5),
    "float32 16": (("f4", 16, 16), 128, 3.3),
    "float32 16 by columns": (("f4", 16, 16, "F"), 128, 3.6),
    "float32 32": (("f4", 32, 32), 128, 5.9),
    "float32 32 by columns": (("f4", 32, 32, "F"), 128, 6.2),
    "float64 32": (("f8", 32, 32), 128, 3.7),
    "float16 1": (("f2", 1, 1), 64, 1.7),
    "float16 8": (("f2", 8, 8), 128, 4.2),
    "float16 8 by columns": (("f2", 8, 8, "F"), 128, 4.4),
    "bfloat16 8": ((BFLOAT16, 8, 8), 128, 4.8),
    "gram, float32 16": (("f4", 16), 128, 5.8),
    "weighted gram, float32 8": (("f4", 8, None, "C", (), True), 128, 3.3),
}
FORMS = {
    "dense": lambda x: (x, x),
    "plus a row": lambda x: (x, x[0]),
    "transposed": lambda x: (x.T, x),
    "strided": lambda x: (x[:, ::2], x[:, :128]),
}
# The dtype and the form; then the same budgets, and the bytes in each load.
SUMS = [
    ("float32", "dense", 40, 1.0, 16),
    ("float32", "transposed", 64, 2.4, 4),
    ("float32", "strided", 64, 4.0, 4),
    ("float16", "dense", 40, 1.7, 16),
    ("float16", "plus a row", 40, 2.1, 16),
    ("float16", "transposed", 64, 5.5, 2),
    (BFLOAT16, "dense", 40, 3.1, 16),
]


def positions(instructions, *names):
    return [i for i, x in enumerate(instructions) if x.name.partition(".")[0] in names]


@pytest.mark.parametrize(("arguments", "registers", "for_each_byte"), DOTS.values(), ids=DOTS)
def test_dot(libraries, arguments, registers, for_each_byte):
    kernel, tiling = dot_kernel(*arguments)
    code = machine_code(kernel.source, 90)
    (loop,) = (x for x in code.loops if named(x, "LDG") and named(x, "BAR"))
    products = positions(loop, "FFMA", "DFMA")
    assert len(products) == tiling.products_each, "the loop must be all of one chunk's work"

    problem = kernel.problem
    lines = (
        problem.n + (problem.weights is not None) + problem.m * (problem.a.slot != problem.b.slot)
    )
    chunk_bytes = tiling.chunk * lines * problem.dtype.itemsize
    assert chunk_bytes >= 16 << 10
    assert {x.bytes_moved for x in named(loop, "LDG")} == {16}
    assert max(positions(loop, "LDG")) < min(products), "the next chunk must be in flight"
    assert code.registers <= registers
    assert len(loop) * THREADS / chunk_bytes <= for_each_byte


@pytest.mark.parametrize(("dtype", "form", "registers", "for_each_byte", "width"), SUMS, ids=str)
def test_elementwise(libraries, dtype, form, registers, for_each_byte, width):
    code = machine_code(sum_kernel(*FORMS[form](np.empty((256, 256), dtype))).source, 90)
    every = code.instructions
    assert all(len(loop) == 1 for loop in code.loops), "only the trap at the end may loop"
    moves = named(every, "LDG") + named(every, "STG")
    assert {x.bytes_moved for x in moves} == {width}
    users = positions(every, "STG", "STS", "HADD2", "FMUL", "FFMA")
    assert max(positions(every, "LDG")) < min(users), "all loads must be in flight together"
    assert code.registers <= registers
    assert len(every) / sum(x.bytes_moved for x in moves) <= for_each_byte


# The dtype and the factors' shapes; then at most so many registers, and instructions for each byte.
NESTS = {
    "stack of 3x3": ("f4", (999, 3, 3), (999, 3, 3), 72, 2.1),
    "stack of 8x8": ("f4", (999, 8, 8), (999, 8, 8), 96, 2.5),
    "stack of 16x16": ("f4", (999, 16, 16), (999, 16, 16), 112, 5.3),
    "stack of 6x6, float64": ("f8", (999, 6, 6), (999, 6, 6), 96, 1.9),
    "stack of 4x4, float16": ("f2", (999, 4, 4), (999, 4, 4), 80, 2.7),
    "points by 3x3": ("f4", (9999, 3), (3, 3), 80, 2.1),
    "row-wise dots of 3": ("f4", (9999, 1, 3), (9999, 3, 1), 96, 2.2),
    "gate": ("c8", (2, 2), (64, 2, 4096), 80, 2.6),
}


@pytest.mark.parametrize(
    ("dtype", "a", "b", "registers", "for_each_byte"), NESTS.values(), ids=NESTS
)
def test_nest(libraries, dtype, a, b, registers, for_each_byte):
    source, moved = nest_kernel(gs.matmul, np.empty(a, dtype), np.empty(b, dtype))
    code = machine_code(source, 90)
    # Loops that touch global memory run only where an operand ends in the middle of a wide load.
    rare = {id(x) for loop in code.loops if positions(loop, "LDG", "STG") for x in loop}
    usual = [x for x in code.instructions if id(x) not in rare]
    wide = [x for x in named(usual, "LDGSTS") + named(usual, "STG") if x.bytes_moved == 16]
    assert 16 * len(wide) * source.threads >= 0.99 * moved
    assert max(positions(usual, "LDGSTS")) < min(positions(usual, "BAR")), "all loads in flight"
    assert code.registers <= registers
    assert len(usual) * source.threads / moved <= for_each_byte
