"""Sums give NumPy's values through geam and through our own kernel."""

import itertools

import numpy as np
import pytest
from support.operands import BFLOAT16, BLAS_TYPES, DTYPES, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits

import gemmsmith as gs

FORMS = {
    "plain": lambda x: x,
    "transposed": lambda x: gs.matrix_transpose(x.mT.copy()),
    "adjoint": lambda x: gs.adjoint(x.mT.copy()),
}
OWN = ["elementwise"]


@pytest.mark.parametrize("dtype", BLAS_TYPES, ids=str)
@pytest.mark.parametrize(("left", "right"), list(itertools.product(FORMS, repeat=2)))
def test_every_pairing_is_read_by_geam(gpu, left, right, dtype):
    a, b = FORMS[left](whole((37, 45), dtype)), FORMS[right](whole((37, 45), dtype))
    out = poison((37, 45), dtype)
    gpu.check(gs.subtract, a, b, out=out, only=["geam"])
    alpha = 2 + 1j if dtype.kind == "c" else 2
    gpu.check(gs.geam, a, b, alpha=alpha, beta=-0.5, out=out, only=["geam"])


def types(*quick):
    return [x if str(x) in quick else pytest.param(x, marks=pytest.mark.slow) for x in DTYPES]


@pytest.mark.parametrize("dtype", types("float16", "bfloat16", "int8", "bool", "float32"), ids=str)
def test_own_kernel_gives_numpys_bits(gpu, dtype):
    a, b = noise((45, 37), dtype).T, noise((37, 45), dtype)
    a[0, 0] = b[0, 0] = np.array(-0.0).astype(dtype)
    for function, ufunc in [(gs.add, np.add), (gs.subtract, np.subtract)][
        : 1 + (dtype.kind != "b")
    ]:
        for x in (a, a.copy()):
            there = gpu.put(x), gpu.put(b)
            result = gs.plan(function, *there, algorithm="elementwise")(*there)
            assert_same_bits(gpu.get(result), ufunc(x, b))


@pytest.mark.parametrize("half", ["float16", BFLOAT16], ids=str)
def test_every_half_converts_and_rounds_as_numpys(gpu, half):
    values = np.arange(2**16, dtype="uint16").view(half)
    with np.errstate(all="ignore"):
        wide = values.astype("float32")
        ties = ((wide[:-1].astype(float) + wide[1:]) / 2).astype("float32")
        for x, dtype in ((values, "float32"), (ties, half)):
            assert_same(gpu.get(gs.geam(gpu.put(x), dtype=dtype)), x.astype(dtype))


@pytest.mark.parametrize("layout", ["columns", "padded", "strided", "reversed"])
@pytest.mark.parametrize("shape", [(9, 35), (3, 33, 9), (2, 3, 4, 5), (1100,)], ids=str)
def test_layouts(gpu, shape, layout):
    for odd in range(3):
        a, b, out = (laid_out(whole(shape), layout if i == odd else "rows") for i in range(3))
        gpu.check(gs.geam, a, b, alpha=2, beta=3, out=out)


@pytest.mark.parametrize(
    ("left", "right"),
    [((), ()), ((9, 1), (35,)), ((9, 35), ()), ((2, 1, 9), (3, 1)), ((1, 1), (1, 1))],
)
def test_broadcasting(gpu, left, right):
    gpu.check(gs.subtract, whole(left), whole(right))


@pytest.mark.parametrize("dtype", ["float16", pytest.param("int8", marks=pytest.mark.slow)])
def test_loads_are_as_wide_as_every_operand_allows(gpu, dtype):
    x = whole((20, 80), dtype)
    a, out = x[:9, :64], x[10:19, :64]
    for b, width in [(a, 8), (x[0, :64], 8), (x[:9, :1], 8), (x[:9, 2:66], 2), (a[:, ::-1], 1)]:
        gpu.check(gs.add, a, b, out=out, only=[None])
        assert f"each load: {width}." in str(gs.plan(gs.add, *map(gpu.put, (a, b, out))))
    gpu.check(gs.add, a[:, :62], a[:, :62], out=out[:, :62], only=[None])


def test_a_ragged_end_gets_its_own_launch(gpu, monkeypatch):
    from gemmsmith._cuda import passes

    monkeypatch.setattr(passes, "_MIN_SPLIT", 0)
    line, rows = whole(5003, "float16"), whole((9, 80), "float16")[:, :67]
    gpu.check(gs.add, line, line[:1], out=line)
    gpu.check(gs.add, rows, rows[0].copy(), out=rows)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_squares_cover_a_ragged_matrix(gpu, dtype):
    a, b = whole((2, 131, 70), dtype).mT, whole((2, 70, 131), dtype)
    for x, y in ((a, b), (b, a), (a, a[::-1])):
        gpu.check(gs.subtract, x, y, out=poison(b.shape, dtype), only=OWN)


def test_pieces_can_be_numbered_in_64_bits(gpu, monkeypatch):
    from gemmsmith._cuda import launches

    monkeypatch.setattr(launches, "_MAX_NARROW_PIECES", 0)
    gpu.check(gs.add, whole((3, 1, 35)), whole((7, 1)))
    gpu.check(gs.matmul, whole((2, 37, 5)), whole((2, 5, 35)), only=["dot", "nest"])


def test_conjugation_alone(gpu):
    a, b = whole((9, 35), "complex64"), whole((9, 35), "complex64")
    assert gpu.check(gs.add, gs.conj(a), b) == [*OWN, "nest"]
    gpu.check(gs.geam, gs.adjoint(a), alpha=1j)


def test_the_result_is_laid_out_as_numpys(gpu):
    a = whole((9, 35)).T
    assert gs.add(gpu.put(a), gpu.put(a)).strides == (a + a).strides


def test_a_real_scalar_leaves_an_infinite_part_alone(gpu):
    a = np.full(3, complex(np.inf, 1))
    assert_same(gpu.get(gs.subtract(gpu.put(np.zeros_like(a)), gpu.put(a))), -a)


def test_numbers_are_operands(any_gpu):
    a = whole((3, 5), "float32")
    x = any_gpu.put(a)
    assert_same(any_gpu.get(gs.subtract(2, x)), 2 - a)
    assert_same(any_gpu.get(gs.matrix_transpose(x) + np.float32(0.5)), a.T + np.float32(0.5))
    assert_same(any_gpu.get(gs.add(x, np.float64(0.1))), a + np.float64(0.1))
    assert_same(any_gpu.get(gs.gemm(x, x.T, c=1.5, bias=-1)), a @ a.T + np.float32(0.5))


def test_view_operators(any_gpu):
    a, b = whole((9, 9), "complex128"), whole((9, 9), "complex128")
    x, view, h = any_gpu.put(b), gs.adjoint(any_gpu.put(a)), a.conj().T
    results = [view + x, x + view, view - x, x - view, view @ x, x @ view, view - view.mH]
    for actual, wanted in zip(
        results, [h + b, b + h, h - b, b - h, h @ b, b @ h, h - a], strict=True
    ):
        assert_same(any_gpu.get(actual), wanted)
    before = x
    x += view
    x -= gs.matrix_transpose(x)
    assert x is before
    assert_same(any_gpu.get(x), b + h - (b + h).T)
