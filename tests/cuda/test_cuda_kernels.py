"""The kernels build for real GPUs, stay within their operands, and are cached."""

import numpy as np
import pytest
from machine_code import built
from sources import dot_kernel, nest_kernel, sum_kernel
from support.algorithms import problem_of
from support.guards import Guarded
from support.operands import BFLOAT16, DTYPES, laid_out, poison, whole
from support.oracle import assert_same, expected
from support.processes import in_child

import gemmsmith as gs

slow = pytest.mark.slow


def sweep(*quick):
    return [x if x in quick else pytest.param(x, marks=slow) for x in DTYPES]


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("dtype", sweep("float16"), ids=str)
def test_nvrtc_builds_each_kernel(libraries, dtype, architecture):
    from gemmsmith._cuda.launches import Piece, kernel_for

    x = np.zeros((64, 64), dtype)
    finish = kernel_for("finish", problem_of(gs.add, x, x), Piece(1, 1))
    for kernel in (sum_kernel(x, x[0]), sum_kernel(x.T, x), finish, dot_kernel(dtype, 32, 32)[0]):
        built(kernel.source, architecture)
    stack = np.zeros((999, 5, 5), dtype)
    built(nest_kernel(gs.matmul, stack, stack)[0], architecture)


@slow
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex128", "int64"])
def test_nvrtc_builds_each_kind_of_nest(libraries, dtype):
    """sm_75 has no asynchronous copies."""
    from gemmsmith._cuda.algorithms.nest import VARIANTS

    shapes = [((999, 2, 2),) * 2, ((999, 13, 13),) * 2, ((9999, 16), (16, 16)), ((999, 999),) * 2]
    for index, variant in enumerate(VARIANTS):
        a, b = (np.zeros(shape, dtype) for shape in shapes[index % len(shapes)])
        built(nest_kernel(gs.matmul, a, b, variant=variant)[0], (75, 80, 90)[index % 3])


@slow
@pytest.mark.parametrize("dtype", [*"fdFD", BFLOAT16], ids=str)
def test_nvrtc_builds_each_kind_of_tile(libraries, dtype):
    sizes = [(1, 1), (8, 4), (7, 7), (16, 16), (1, 32), (31, 3)]
    for (m, n), architecture in zip(sizes, [80, 90] * 3, strict=True):
        built(dot_kernel(dtype, m, n)[0].source, architecture)
        built(dot_kernel(dtype, m, n, "F", stack=(2,))[0].source, architecture)
        built(dot_kernel(dtype, m, weighted=True)[0].source, architecture)


def test_a_kernel_is_compiled_once_for_each_architecture(libraries, tmp_path, monkeypatch):
    from gemmsmith._cuda import compiler

    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path))
    builds, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *args: builds.append(args[1]) or build(*args))
    source = dot_kernel("float64", 1, 1)[0].source
    cubins = [compiler.loadable_code(source, architecture) for architecture in (80, 90, 80)]
    assert builds == ["sm_80", "sm_90"] and cubins[0] == cubins[2] != cubins[1]
    for file in tmp_path.rglob("*.kernel"):
        file.write_bytes(file.read_bytes()[:-1])
    assert compiler.loadable_code(source, 80) == cubins[0] and builds[2:] == ["sm_80"]


def test_a_gpu_newer_than_nvrtc_gets_ptx(libraries):
    from cupy.cuda import nvrtc

    from gemmsmith._cuda import compiler

    code = compiler.loadable_code(dot_kernel("float16", 1, 1)[0].source, 990)
    assert f".target sm_{max(nvrtc.getSupportedArchs())}\n".encode() in code
    assert b".entry dot(" in code and code.index(0) == len(code) - 1


def test_dividing_by_multiplying_is_exact(libraries):
    from gemmsmith._cuda.launches import Piece, kernel_for

    problem = problem_of(gs.add, np.zeros(2), np.zeros(2))
    for count in (1, 2, 3, 7, 641, 65_535, 2**16, 2**30 + 1, 2**31 - 1):
        grid = kernel_for("finish", problem._replace(n=count), Piece(1, 1)).grid
        last = (2**31 - 1) // count * count
        for x in (0, count - 1, count, last - 1, last, 2**31 - 1):
            total = x + (x * grid.multipliers[0] >> 32)
            assert max(total, grid.multipliers[0]) < 2**32 and total >> grid.shifts[0] == x // count


def test_an_architecture_that_nvrtc_lacks_is_named(libraries):
    from gemmsmith._cuda import compiler

    with pytest.raises(RuntimeError, match="NVRTC cannot build for sm_11"):
        compiler.build("", compiler.target_for(11))


@pytest.mark.parametrize("end", ["low", "high"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_no_byte_outside_an_operand_is_touched(pretended, layout, end):
    cupy, held = pretended.cupy, []

    def guarded(x):
        array = Guarded(laid_out(x, layout), end, is_writable=True).array
        held.append(block := pretended.stand_in.memory.lend(array))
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
        check(gs.gram, "dot", whole((2048, 3)), weights=whole(2048))
        check(gs.matmul, "dot", whole((37, 64)), whole((64, 46)))
        check(gs.add, "elementwise", whole((37, 45)), whole((37, 1)))
        check(gs.add, "elementwise", whole(1025), whole(1025))
        check(gs.gemm, "nest", whole((37, 131)), whole((131, 45)), c=whole((37, 45)))
        check(gs.matmul, "nest", whole((301, 3, 3)), whole((301, 3, 3)))
        check(gs.add, "nest", whole((137, 45)), whole((137, 1)))

    in_child(work)


def test_offsets_are_64_bits_wide(pretended, sparse_on_gpu):
    a, (sparse, whole_rows) = whole((2, 3), "int8"), sparse_on_gpu((2, 2**32 + 8))
    sparse[:, :3], x = a, whole_rows[:, :3]
    for name in ("dot", "nest"):
        assert_same(pretended.get(gs.plan(gs.gram, x, algorithm=name)(x)), a.T @ a)
        assert_same(pretended.get(gs.plan(gs.gram, x.T, algorithm=name)(x.T)), a @ a.T)
    for name in ("elementwise", "nest"):
        gs.plan(gs.add, x, x, x, algorithm=name)(x, x, x)
    assert_same(sparse[:, :3], 4 * a)
