"""Each family, compiled for its real target: the right instructions, and nothing spilled."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from support.algorithms import problem_of
from support.machines import machine
from support.operands import BFLOAT16

import gemmsmith as gs
from gemmsmith._cpu.jit.compiler import KernelAddress, assembly_of
from gemmsmith._cpu.jit.records import words_of
from gemmsmith._cpu.machine.families import FAMILIES
from gemmsmith._cpu.machine.tuned import ZEN_4, ZEN_5
from gemmsmith._cpu.planning import planner
from gemmsmith._cpu.planning.request import Request
from gemmsmith._cpu.schedule.assembly import Step

BY_NAME = {family.name: family for family in FAMILIES}
MULTIPLIES = {
    "avx512": r"vfmadd\d+p[sd]\s.*%zmm",
    "avx2": r"vfmadd\d+p[sd]\s.*%ymm",
    "avx": r"vmulp[sd]\s.*%ymm",
    "sse2": r"\smulp[sd]\s",
    "neon": r"fmla\s+v\d+\.(4s|2d)",
    "generic": r"\smulp[sd]\s|fmul\s+v\d+\.(4s|2d)",
}
VECTOR_ON_STACK = r"%[xyz]mm.*\(%rsp|\(%rsp.*%[xyz]mm|\s(ld|st)[rp]\s+q\d+.*\[sp"


class Kernels(NamedTuple):
    main: object
    every: list


def kernels_for(family, function, *args, algorithm, features=(), hot=False, tuned=None, **kwargs):
    """What the planner would compile on a machine of that family."""
    problem, target = problem_of(function, *args, **kwargs), machine(family.name, features=features)
    target = target._replace(tuned=tuned or target.tuned)
    request = Request(target, is_hot=hot, is_normwise=algorithm == "bilinear")
    work = next(x for x in planner.candidates(problem, request) if x.name == algorithm).work()
    words = (word for step in work.steps for word in words_of(step.params))
    kernels = [x.kernel for x in (*words, *work.steps) if isinstance(x, KernelAddress | Step)]
    kinds = ("Bilinear", "Microkernel", "Dots", "Sum")
    main = next(x for x in kernels if type(x).__name__ in kinds)
    return Kernels(main, [x for x in kernels if type(x).__name__ != "Driver"])


def innermost_loops(kernel):
    lines = assembly_of(kernel).splitlines()
    label = None
    for number, line in enumerate(lines):
        if line.endswith(":"):
            label, start = line[:-1], number
        elif label and line.split()[-1:] == [label]:
            yield lines[start : number + 1]


def count(pattern, lines):
    return sum(bool(re.search(pattern, line)) for line in lines)


def hottest_loop(kernel, pattern):
    return max(innermost_loops(kernel), key=lambda loop: count(pattern, loop))


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_tile_loop_multiplies_whole_vectors_in_registers(name, dtype):
    a = np.empty((1024, 1024), dtype)
    kernel = kernels_for(BY_NAME[name], gs.matmul, a, a.copy(), algorithm="blocked").main
    loop = hottest_loop(kernel, MULTIPLIES[name])
    parts = 2 if a.dtype.kind == "c" else 1
    cells = kernel.tile.mr * parts * kernel.tile.vectors
    assert count(MULTIPLIES[name], loop) == cells * kernel.unroll
    assert count(VECTOR_ON_STACK, loop) == 0


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize(("rows", "dtype"), [(2, "f8"), (1, "c16"), (2, "c8"), (3, "f4")])
def test_a_tile_fitted_to_few_rows_stays_in_registers(name, rows, dtype):
    a, b = np.empty((rows, 200), dtype), np.empty((200, 384), dtype)
    kernel = kernels_for(BY_NAME[name], gs.matmul, a, b, algorithm="direct", hot=True).main
    assert count(VECTOR_ON_STACK, hottest_loop(kernel, MULTIPLIES[name])) == 0


@pytest.mark.parametrize(("tuned", "steps"), [(ZEN_4, 24), (ZEN_5, 40)], ids=["zen4", "zen5"])
def test_the_mixed_tile_neither_spills_nor_copies_its_sums(tuned, steps):
    a, family = np.empty((1536, 1536)), BY_NAME["avx512"]
    kernel = kernels_for(family, gs.matmul, a, a.copy(), algorithm="bilinear", tuned=tuned)
    loop = hottest_loop(kernel.main, MULTIPLIES["avx512"])
    assert count(MULTIPLIES["avx512"], loop) == count("vaddpd", loop) == steps
    assert count(VECTOR_ON_STACK, loop) == count(r"vmov\w+\s+%zmm\d+, %zmm", loop) == 0


@pytest.mark.parametrize("name", BY_NAME)
def test_dot_products_stay_in_registers(name):
    a = np.empty((8, 4096))
    kernel = kernels_for(BY_NAME[name], gs.matmul, a, a.copy().T, algorithm="dots").main
    loop = hottest_loop(kernel, MULTIPLIES[name])
    assert count(MULTIPLIES[name], loop) == kernel.tile.rows * kernel.tile.cols
    assert count(VECTOR_ON_STACK, loop) == 0


@pytest.mark.parametrize(
    ("name", "features", "dtype", "instruction"),
    [
        ("avx512", ["AVX512VNNI"], "int8", "vpdpbusd"),
        ("avx512", ["AVX512VNNI"], "int16", "vpdpwssd"),
        ("avx512", ["AVX512BF16"], BFLOAT16, "vdpbf16ps"),
        ("avx512", [], "uint8", "vpmaddwd"),
        ("avx2", [], "int8", "vpmaddwd"),
        ("sse2", [], "int8", "pmaddwd"),
        ("neon", ["ASIMDDP"], "int8", "sdot"),
        ("neon", ["ASIMDDP"], "uint8", "udot"),
    ],
)
def test_narrow_types_use_the_widening_multiply_add(name, features, dtype, instruction):
    a, wide = np.empty((1024, 1024), dtype), "float32" if dtype == BFLOAT16 else "int32"
    arguments = {"algorithm": "blocked", "features": features, "dtype": wide}
    kernel = kernels_for(BY_NAME[name], gs.matmul, a, a.copy(), **arguments).main
    loop = hottest_loop(kernel, instruction)
    assert count(instruction, loop) == kernel.tile.mr * kernel.tile.vectors * kernel.unroll
    assert count(VECTOR_ON_STACK, loop) == 0


def test_the_bfloat16_instruction_comes_with_a_scan_and_a_plain_kernel():
    a, arguments = np.empty((1024, 1024), BFLOAT16), {"features": ["AVX512BF16"]}
    every = kernels_for(
        BY_NAME["avx512"], gs.matmul, a, a.copy(), algorithm="blocked", **arguments
    ).every
    texts = [(type(x).__name__, assembly_of(x)) for x in every]
    assert ["vdpbf16ps" in text for kind, text in texts if kind == "Microkernel"] == [True, False]
    assert ["%zmm" in text for kind, text in texts if kind == "MagnitudeScan"] == [True, True]


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_no_kernel_calls_a_support_library(name, dtype):
    """The JIT links none, so such a call would crash."""
    a = np.zeros((100, 100))
    arguments = {"algorithm": "dots", "activation": "gelu", "dtype": dtype}
    for kernel in kernels_for(BY_NAME[name], gs.gemm, a, a.astype("u8").T, **arguments).every:
        assert count(r"^\s(callq?|bl)\s", assembly_of(kernel).splitlines()) == 0


def test_large_transposed_sums_stream_their_result():
    a = np.broadcast_to(np.empty(1), (1 << 14, 1 << 14))
    transposed = np.lib.stride_tricks.as_strided(a, strides=(8, 8 << 14))
    out = np.lib.stride_tricks.as_strided(np.empty(1), a.shape, (8 << 14, 8))
    kernel = kernels_for(BY_NAME["avx2"], gs.geam, transposed, out=out, algorithm="sum").main
    assert count("vmovntp", hottest_loop(kernel, "vmovntp")) == kernel.lanes
