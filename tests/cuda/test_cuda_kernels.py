"""The kernels build for real GPUs, stay within their operands, and are cached."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from support.algorithms import problem_of
from support.guards import Guarded
from support.operands import BFLOAT16, DTYPES, laid_out, poison, whole
from support.oracle import assert_same, expected
from support.processes import in_child

import gemmsmith as gs

slow = pytest.mark.slow


def dot_source(dtype, m, n, order="C", stack=(), weighted=False):
    from gemmsmith._cuda.algorithms import dot

    a, b = (np.zeros((*stack, 64, width), dtype, order) for width in (m, n))
    if weighted:
        return dot.source_of(problem_of(gs.gram, a, weights=a[..., 0].real))
    return dot.source_of(problem_of(gs.matmul, a.mT, b))


def assert_builds_without_spills(source, architecture):
    from gemmsmith._cuda import compiler

    cubin, log = compiler.build(source.text(), architecture)
    assert cubin.startswith(b"\x7fELF") and "warning" not in log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log


def sweep(*quick):
    return [x if x in quick else pytest.param(x, marks=slow) for x in DTYPES]


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("dtype", sweep("float16"), ids=str)
def test_nvrtc_builds_each_kernel(libraries, dtype, architecture):
    from gemmsmith._cuda.launches import TILE, source_for

    x = np.zeros((2, 2, 2), dtype)
    problem = problem_of(gs.add, x, x)
    assert_builds_without_spills(source_for("elementwise", problem, TILE=TILE), architecture)
    assert_builds_without_spills(source_for("finish", problem), architecture)
    assert_builds_without_spills(dot_source(dtype, 32, 32), architecture)


@slow
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("dtype", [*"fdFD", BFLOAT16], ids=str)
def test_nvrtc_builds_each_kind_of_tile(libraries, dtype, architecture):
    for m, n in [(1, 1), (2, 2), (8, 4), (7, 7), (16, 16), (1, 32), (32, 3)]:
        assert_builds_without_spills(dot_source(dtype, m, n), architecture)
        assert_builds_without_spills(dot_source(dtype, m, n, "F", stack=(2,)), architecture)
        assert_builds_without_spills(dot_source(dtype, m, m, weighted=True), architecture)


def test_a_kernel_is_compiled_once_for_each_architecture(libraries, tmp_path, monkeypatch):
    from gemmsmith._cuda import compiler

    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path))
    builds, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *args: builds.append(args[1]) or build(*args))
    source = dot_source("float64", 1, 1)
    cubins = [compiler.machine_code(source, architecture) for architecture in (80, 90, 80)]
    assert builds == [80, 90] and cubins[0] == cubins[2] != cubins[1]
    for file in tmp_path.rglob("*.kernel"):
        file.write_bytes(file.read_bytes()[:-1])
    assert compiler.machine_code(source, 80) == cubins[0] and builds == [80, 90, 80]


def test_an_architecture_that_nvrtc_lacks_is_named(libraries):
    from gemmsmith._cuda import compiler

    with pytest.raises(RuntimeError, match="NVRTC cannot build for sm_11"):
        compiler.build("", 11)


@pytest.mark.parametrize("end", ["low", "high"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_no_byte_outside_an_operand_is_touched(pretended, layout, end):
    cupy, held = pretended.cupy, []

    def guarded(x):
        array = Guarded(laid_out(x, layout), end, is_writable=True).array
        block = Block(address=array.ctypes.data, size=array.nbytes, device=0, margins=())
        held.append(pretended.stand_in.memory.adopt(block))
        memory = cupy.cuda.UnownedMemory(block.address, block.size, array, 0)
        return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, 0), array.strides)

    def check(function, algorithm, *args, **kwargs):
        wanted = expected(function, *args, **kwargs)
        there = list(map(guarded, args))
        named = {name: guarded(x) for name, x in {**kwargs, "out": poison(wanted.shape)}.items()}
        result = gs.plan(function, *there, algorithm=algorithm, **named)(*there, **named)
        assert_same(pretended.get(result), wanted)

    def work():
        check(gs.gemm, "dot", whole((5, 301)), whole((301, 3)), c=whole((5, 3)), bias=whole(3))
        check(gs.gemm, "dot", whole((37, 70)), whole((70, 45)))
        check(gs.gram, "dot", whole((301, 3)), weights=whole(301))
        check(gs.add, "elementwise", whole((37, 45)), whole((37, 1)))
        check(gs.add, "elementwise", whole(1025), whole(1025))

    in_child(work)


class Block(SimpleNamespace):
    __hash__ = object.__hash__


def test_offsets_are_64_bits_wide(pretended, tmp_path):
    cupy, a = pretended.cupy, whole((2, 3), "int8")
    sparse = np.memmap(tmp_path / "sparse", "int8", "w+", shape=(2, 2**32 + 8))
    sparse[:, :3] = a
    block = Block(address=sparse.ctypes.data, size=sparse.size, device=0, margins=())
    pretended.stand_in.memory.adopt(block)
    memory = cupy.cuda.MemoryPointer(
        cupy.cuda.UnownedMemory(block.address, block.size, sparse, 0), 0
    )
    x = cupy.ndarray((2, 3), "int8", memory, sparse.strides)
    assert_same(pretended.get(gs.gram(x)), a.T @ a)
    assert_same(pretended.get(gs.gram(x.T)), a @ a.T)
    gs.add(x, x, x)
    assert_same(sparse[:, :3], a + a)
