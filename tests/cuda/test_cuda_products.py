"""Products give NumPy's values through every algorithm, whatever the dtype and layout."""

import itertools

import numpy as np
import pytest
from support.operands import BFLOAT16, BLAS_TYPES, HALVES, laid_out, noise, poison, whole
from support.oracle import SMOOTH_ACTIVATIONS, accuracy_check, assert_same
from support.seeds import generator

import gemmsmith as gs

slow = pytest.mark.slow
LT = ["cublaslt"]
ORDERS = ["rows", "columns"]


def close(actual, wanted):
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
    tolerance = {2: 1e-2, 4: 1e-5, 8: 1e-12}[actual.itemsize]
    np.testing.assert_allclose(actual.astype(float), wanted.astype(float), tolerance, tolerance)


@pytest.mark.parametrize("dtype", [*BLAS_TYPES, *HALVES], ids=str)
def test_floating_types(gpu, dtype):
    a, b, c = whole((5, 7), dtype), whole((7, 3), dtype), whole((5, 3), dtype)
    alpha = 2 - 1j if dtype.kind == "c" else 2
    assert gpu.check(gs.gemm, a, b, c=c, alpha=alpha, beta=-0.5) == ["dot", "cublaslt", "nest"]


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint64",
        *(
            pytest.param(x, marks=slow)
            for x in ("uint8", "int16", "uint16", "int32", "uint32", "int64")
        ),
    ],
)
def test_integers_wrap(gpu, dtype):
    a, b, c = noise((5, 7), dtype), noise((7, 3), dtype), noise((5, 3), dtype)
    scalars = {} if dtype == "bool" else {"alpha": 2**62 + 3, "beta": -1}
    assert gpu.check(gs.gemm, a, b, c=c, **scalars) == ["dot", "nest"]


@pytest.mark.parametrize("order", ORDERS)
def test_int8_into_int32(gpu, order):
    a, b = laid_out(noise((8, 12), "int8"), order), noise((12, 4), "int8")
    assert "cublaslt" in gpu.check(gs.matmul, a, b, dtype="int32", only=LT)
    gpu.check(gs.gemm, a, b, c=noise((8, 4), "int32"), alpha=-3, dtype="int32", only=LT)


def test_int8_in_a_shape_that_tensor_cores_refuse(gpu):
    a, b = np.full((1, 2049), 127, "int8"), np.full((2049, 1), 127, "int8")
    assert gpu.get(gs.matmul(gpu.put(a), gpu.put(b), dtype="int32")) == 33_048_321


@pytest.mark.parametrize("sizes", [(5, 3, 7), (8, 8, 4097), (7, 4, 8), (1, 1, 1), (9, 33, 18)])
def test_int8_of_any_size_runs_on_cublaslt(gpu, sizes):
    m, n, k = sizes
    a, b, c = noise((2, m, k), "int8"), noise((2, k, n), "int8"), noise((m, n), "int32")
    gpu.check(gs.matmul, a, b, dtype="int32", only=LT)
    gpu.check(gs.gemm, a[0], b.mT.copy().mT, c=c, dtype="int32", only=LT)


def test_a_stack_of_more_than_65535(gpu):
    a, b, c = (whole((2 * 65_535 + 2, 2, 2), "float32") for _ in range(3))
    gpu.check(gs.gemm, a, b, c=c, bias=whole(2, "float32"), only=LT)


def test_matmuls_keywords(any_gpu):
    a, b = whole((5, 2, 7)), whole((7, 3, 2))
    x, y, axes = any_gpu.put(a), any_gpu.put(b), [(0, 2), (0, 1), (2, 0)]
    assert_same(any_gpu.get(gs.matmul(x, y, axes=axes)), np.matmul(a, b, axes=axes))
    assert_same(any_gpu.get(gs.plan(gs.matmul, x, y, axes=axes)(x, y)), np.matmul(a, b, axes=axes))
    with pytest.raises(TypeError, match="casting rule 'safe'"):
        gs.matmul(x, y, axes=axes, dtype="float32", casting="safe")


def test_a_column_major_result(gpu):
    a, b = whole((5, 7)), whole((7, 3))
    result = gpu.get(gs.matmul(gpu.put(a), gpu.put(b), order="F"))
    assert result.flags.f_contiguous and (result == a @ b).all()


def test_int8_sums_that_pass_32_bits_wrap(gpu):
    a = np.full((4, 2**17), -128, "int8")
    assert gpu.check(gs.matmul, a, a.T, dtype="int32") == ["dot", "nest"]


@pytest.mark.parametrize(
    ("left", "right", "dtype", "out"),
    [
        ("float16", "float16", "float32", "float32"),
        ("float64", "complex64", None, "complex128"),
        ("float64", "float64", "float16", "float32"),
        pytest.param(BFLOAT16, BFLOAT16, "float32", "float32", marks=slow),
        pytest.param("int16", "float32", None, "float16", marks=slow),
        pytest.param("float16", BFLOAT16, None, "float32", marks=slow),
        pytest.param("int8", "uint8", None, "float64", marks=slow),
    ],
    ids=str,
)
def test_mixed_types(gpu, left, right, dtype, out):
    a, b = whole((5, 7), left), whole((7, 3), right)
    gpu.check(gs.matmul, a, b, dtype=dtype, out=poison((5, 3), out))


def test_halves_accumulate_in_float32(gpu):
    a = np.full((3, 4096), 64, "float16")  # the bare sums are far beyond float16
    gpu.check(gs.gemm, a, a.T, alpha=2.0**-12, bias=whole((3, 1), "float16"))


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize("activation", [None, "relu"])
def test_a_bias_joins_the_sums_before_they_are_rounded(gpu, half, activation):
    """Few rows and a long k make cuBLASLt split k. The bias cancels all but the last bit."""
    a, b = np.ones((8, 16384), half), np.ones((256, 16384), half).T
    b[0], bias, c = 2, np.full(256, -16384, half), np.zeros((8, 256), half)
    for addends in ({"bias": bias}, {"bias": bias, "c": c}, {"c": bias}):
        gpu.check(gs.gemm, a, b, **addends, activation=activation, only=LT)


@pytest.mark.parametrize(
    "sizes", [(5, 3, 7), (1, 3, 7), (5, 1, 7), (5, 3, 1), (1, 1, 7), (1, 1, 1)]
)
@pytest.mark.parametrize("dtype", ["complex128", pytest.param("float32", marks=slow)])
def test_every_order_and_conjugation(gpu, sizes, dtype):
    m, n, k = sizes
    wrappers = [lambda x: x, gs.conj]
    for (x, y, z), f, g in itertools.product(
        itertools.product(ORDERS, repeat=3), wrappers, wrappers
    ):
        a, b = laid_out(whole((m, k), dtype), x), laid_out(whole((k, n), dtype), y)
        gpu.check(gs.matmul, f(a), g(b), out=laid_out(poison((m, n), dtype), z), only=LT)


@pytest.mark.parametrize("layout", ["columns", "padded", "strided", "reversed"])
@pytest.mark.parametrize("name", ["a", "b", "c", "bias", "out"])
def test_each_operand_in_each_layout(gpu, name, layout):
    shapes = {"a": (2, 5, 7), "b": (2, 7, 3), "c": (2, 5, 3), "bias": (3,), "out": (2, 5, 3)}
    x = {
        key: laid_out(whole(shape), layout if key == name else "rows")
        for key, shape in shapes.items()
    }
    gpu.check(gs.gemm, x.pop("a"), x.pop("b"), **x, alpha=2, beta=3)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((4, 5, 7), (7, 3)),
        ((5, 7), (4, 7, 3)),
        ((2, 4, 5, 7), (2, 4, 7, 3)),
        ((2, 1, 5, 7), (4, 7, 3)),
        ((2, 1, 2, 1, 2, 5, 7), (2, 1, 2, 1, 7, 3)),
        ((37, 70), (70, 45)),
    ],
)
def test_vectors_stacks_and_broadcasting(gpu, left, right):
    gpu.check(gs.matmul, whole(left), whole(right))


def test_stacks_whose_axes_are_out_of_order(gpu):
    a, b = whole((5, 2, 7)).transpose(1, 0, 2), whole((7, 3, 2)).transpose(2, 0, 1)
    gpu.check(gs.matmul, a, b, out=poison((5, 2, 3)).transpose(1, 0, 2))
    gpu.check(gs.matmul, whole((5, 7)), whole((7, 3)), out=poison((2, 5, 3)))


def test_zero_and_overlapping_strides(gpu):
    windows = np.lib.stride_tricks.sliding_window_view(whole(11), 7)
    gpu.check(gs.matmul, windows, np.broadcast_to(whole(3), (7, 3)))


@pytest.mark.parametrize("activation", [None, "relu", *SMOOTH_ACTIVATIONS])
@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(x, marks=slow) for x in ("float64", *HALVES))], ids=str
)
def test_bias_and_activation(gpu, dtype, activation):
    for (m, n, k), order in itertools.product([(5, 3, 7), (1, 3, 7), (5, 1, 7), (5, 3, 1)], ORDERS):
        for shape in [(n,), (m, 1), (m, n), ()]:
            a, b, out = whole((m, k), dtype), whole((k, n), dtype), poison((m, n), dtype)
            extras = {"bias": whole(shape, dtype), "activation": activation, "alpha": 0.25}
            only = None if (m, n, k) == (5, 3, 7) else LT
            gpu.check(gs.gemm, a, b, **extras, out=laid_out(out, order), compare=close, only=only)


@pytest.mark.parametrize("shape", [(), (3,), (5, 1), (5, 3), (2, 1, 3)])
def test_c_broadcasts(gpu, shape):
    gpu.check(gs.gemm, whole((2, 5, 7)), whole((2, 7, 3)), c=whole(shape), beta=2)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "float16"])
def test_gram(gpu, dtype):
    a, weights = whole((2, 9, 3), dtype), whole((2, 9), dtype).real
    gpu.check(gs.gram, a, only=LT)
    gpu.check(gs.gram, a, weights=weights)
    c = whole((2, 3, 3), dtype)
    gpu.check(gs.gram, a, c=c, alpha=2, beta=-0.5, out=c)
    gpu.check(gs.gram, gs.conj(a[0]), weights=weights, out=poison((2, 3, 3), dtype).mT, only=LT)


def test_weighted_halves_do_not_overflow_early(gpu):
    a, weights = np.full((1, 2), 2, "float16"), np.array([40000, -40000], "float16")
    gpu.check(gs.gram, np.vstack([a, a]), weights=weights, only=LT)


def tall_skinny_cases():
    quick = [("float64", 1, 1), ("complex128", 3, 9), ("float16", 4, 2)]
    widths = [(1, 1), (2, 1), (1, 32), (4, 4), (7, 5), (8, 8), (13, 20), (16, 16), (32, 32)]
    wide = [(str(dtype), *mn) for dtype in BLAS_TYPES for mn in widths]
    return [*quick, *(pytest.param(*x, marks=slow) for x in wide if x not in quick)]


@pytest.mark.parametrize("orders", [("rows", "columns"), ("columns", "rows")], ids="-".join)
@pytest.mark.parametrize(("dtype", "m", "n"), tall_skinny_cases())
def test_tall_skinny(gpu, dtype, m, n, orders):
    a, b = (laid_out(noise((20_011, w), dtype), x) for w, x in zip((m, n), orders, strict=True))
    there = gs.adjoint(gpu.put(a)), gpu.put(b)
    plan = gs.plan(gs.matmul, *there, algorithm="dot")
    first, second = (gpu.get(plan(*there)) for _ in range(2))
    assert first.tobytes() == second.tobytes()
    a, b = (laid_out(whole((20_011, w), dtype), x) for w, x in zip((m, n), orders, strict=True))
    gpu.check(gs.gemm, gs.adjoint(a), b, c=whole((m, n), dtype), alpha=0.25, only=["dot"])


def stored(shape, dtype, how):
    """With the depth as its rows, in each of the ways that `dot` tells apart."""
    k, width = shape
    return {
        "flat": lambda: whole(shape, dtype),
        "offset": lambda: whole(k * width + 1, dtype)[1:].reshape(shape),
        "wide": lambda: whole((k, width + 16), dtype)[:, :width],
        "deep": lambda: whole((width, k + -k % 16), dtype)[:, :k].T,
        "odd": lambda: whole((width, k | 1), dtype)[:, :k].T,
        "strided": lambda: whole((k, 2 * width), dtype)[::-1, ::2],
    }[how]()


@pytest.mark.parametrize("count", [4, pytest.param(30, marks=slow)])
def test_dot_reads_whole_chunks_in_every_order(gpu, count):
    random, orders = generator(), ["flat", "offset", "wide", "deep", "deep", "odd", "strided"]
    for _ in range(count):
        dtype = str(random.choice(["int8", "float16", "float32", "float64", "complex128"]))
        m, n = map(int, random.choice([1, 2, 3, 4, 8, 12, 13, 16, 31, 32, 36], 2))
        k = 3 * 2**14 // (np.dtype(dtype).itemsize * min(m, n)) + int(random.integers(40))
        left, right, other = random.choice(orders, 3)
        print(dtype, m, n, k, left, right, other)
        a, b = stored((k, m), dtype, left), stored((k, n), dtype, right)
        named = {"only": ["dot"], "dtype": "float32" if dtype == "float16" else None}
        gpu.check(gs.matmul, gs.adjoint(a), b, **named)
        weights = stored((k, 1), dtype, other)[:, 0].real if random.random() < 0.5 else None
        gpu.check(gs.gram, a if m < n else b, weights=weights, **named)


def test_rounding_stays_within_the_bound(gpu):
    a, b = noise((5, 9000), "float32"), noise((9000, 3), "float32")
    within = accuracy_check(gs.matmul, a, b)
    gpu.check(gs.matmul, a, b, compare=lambda actual, _: within(actual))


def test_float32_is_not_tf32_unless_asked(gpu):
    a = np.diag(np.full(256, 1 + 2.0**-20, "float32"))
    gpu.check(gs.matmul, a, np.eye(256, dtype="float32"), only=LT)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("complex128", marks=slow)])
def test_gram_accumulates(gpu, dtype):
    a, c = whole((9, 5), dtype), whole((5, 5), dtype)
    gpu.check(gs.gram, a, c=c, alpha=2, beta=-0.5, out=c)
    gpu.check(gs.gram, a, weights=whole(9, "float32"), c=c, alpha=2)
    gpu.check(gs.gram, a, c=c, alpha=0, beta=2, out=c)


@pytest.mark.parametrize("order", "KF")
def test_axes_and_order(gpu, order):
    a = whole((3, 4, 2), "float32")
    keywords = {"axes": [(0, 1), (1, 0), (2, 0)], "order": order, "casting": "no"}
    wanted, there = np.matmul(a, a, **keywords), gpu.put(a)
    for run in (gs.matmul, gs.plan(gs.matmul, there, there, **keywords)):
        result = gpu.get(run(there, there, **keywords))
        assert result.tolist() == wanted.tolist() and result.strides == wanted.strides
