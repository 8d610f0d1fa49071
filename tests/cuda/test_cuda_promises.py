"""Zero scalars, empty shapes, overlap, alignment and errors."""

import numpy as np
import pytest
from support.operands import laid_out, poison, whole
from support.oracle import assert_same

import gemmsmith as gs


@pytest.mark.parametrize("order", ["rows", "columns"])
def test_a_zero_scalar_hides_its_operands(gpu, order):
    a, b, c = whole((5, 7)), whole((7, 3)), laid_out(whole((5, 3)), order)
    nan = laid_out(poison((5, 3)), order)
    gpu.check(gs.gemm, a, b, c=nan, beta=0)
    gpu.check(gs.gemm, a, b, c=nan, beta=0, out=nan)
    gpu.check(gs.gemm, poison((5, 7)), poison((7, 3)), c=c, alpha=0, beta=2, bias=whole(3))
    gpu.check(gs.geam, nan, c, alpha=0, beta=2)
    gpu.check(gs.geam, c, nan, alpha=2, beta=0, out=nan)
    gpu.check(gs.geam, np.full((5, 3), np.inf), alpha=2)
    gpu.check(gs.geam, nan, nan, alpha=0, beta=0, out=nan)


def test_an_empty_depth(any_gpu):
    a, b = whole((4, 0)), whole((0, 4))
    any_gpu.check(gs.matmul, a, b, out=poison((4, 4)))
    any_gpu.check(gs.gemm, a, b, c=np.full((4, 4), 3.0), beta=2)
    any_gpu.check(gs.gemm, a, b, bias=whole(4), activation="relu")
    any_gpu.check(gs.gram, b, weights=whole(0))


@pytest.mark.parametrize(
    ("left", "right"), [((0, 3), (3, 4)), ((2, 3), (3, 0)), ((0, 2, 3), (3, 4))]
)
def test_an_empty_result(any_gpu, left, right):
    any_gpu.check(gs.matmul, whole(left), whole(right))
    any_gpu.check(gs.add, whole(left)[:0], whole(left)[:0])


def test_nan_and_infinity_propagate(gpu):
    gpu.check(gs.matmul, np.zeros(1), np.full((1, 2), np.inf))
    for dtype in ("float64", "float16"):
        gpu.check(gs.gemm, poison((5, 7), dtype), whole((7, 3), dtype), activation="relu")


@pytest.mark.parametrize("shape", [(3, 4), (3, 20_000), (600, 600)])
def test_sums_leave_a_complex_infinity_alone(gpu, shape):
    a = whole(shape, "complex128")
    a[1, 2] = complex(np.inf, 1)
    x = gpu.put(a)
    assert_same(gpu.get(gs.einsum("ij->i", x)), a.sum(1))
    assert_same(gpu.get(gs.einsum("ij->", x)), np.asarray(a.sum()))
    assert_same(gpu.get(gs.add(x, x)), a + a)


def test_out_may_be_a_factor(any_gpu):
    a = np.ones((2, 30, 30))
    any_gpu.check(gs.matmul, a, a, out=a)
    x = whole((30, 30))
    any_gpu.check(gs.gram, x, weights=x[0], out=x)


@pytest.mark.parametrize("layout", ["rows", "columns", "padded", "strided", "reversed"])
def test_c_is_updated_in_place(gpu, layout):
    x = laid_out(whole((5, 3)), layout)
    gpu.check(gs.gemm, whole((5, 7)), whole((7, 3)), c=x, beta=2, out=x)
    gpu.check(gs.geam, whole((3, 5)).T, x, beta=2, out=x)


def test_out_may_overlap_any_input_in_any_way(gpu):
    x, a, b = whole((41, 40)), whole((40, 7)), whole((7, 40))
    top, bottom = x[:-1], x[1:]
    for other in (top.T, bottom, top[::-1], top[0], x[-2:-1]):
        gpu.check(gs.add, top, other, out=top)
        gpu.check(gs.gemm, a, b, c=other, out=top)
        gpu.check(gs.gemm, a, b, bias=other, out=top)
    gpu.check(gs.add, top, top, out=bottom)
    z = whole((40, 40), "complex128")
    for part in (z, z[0], z[:, 0], z[:1, :1]):
        gpu.check(gs.add, part, gs.conj(part), out=part)
        gpu.check(gs.geam, gs.conj(part), out=part)


def test_overlap_is_checked_on_every_call(gpu):
    # One plan meets offsets from clear of `out`, through one shared element, to clear again.
    line = whole(200)
    for start in (24, 26, 27, 62, 97, 98, 100):
        out, a = line[62:98].reshape(6, 6), line[start : start + 36].reshape(6, 6)
        gpu.check(gs.geam, a.T, alpha=2, out=out, only=[None])


def test_an_out_that_overlaps_itself(gpu):
    row = whole((1, 40))
    out = np.lib.stride_tricks.as_strided(row, (40, 40), (0, 8))
    gpu.check(gs.add, out, out, out=out)


@pytest.mark.parametrize("name", ["a", "b", "c", "bias", "out"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_less_aligned_call_follows_an_aligned_one(any_gpu, name, dtype):
    shapes = {"a": (64, 64), "b": (64, 64), "c": (64, 64), "bias": (64,), "out": (64, 64)}
    for offset in (0, 1, 2, 4):
        x = {
            key: whole(np.prod(shape) + 4, dtype)[offset * (key == name) :][
                : np.prod(shape)
            ].reshape(shape)
            for key, shape in shapes.items()
        }
        any_gpu.check(gs.gemm, x.pop("a"), x.pop("b"), **x, only=[None])


def test_a_stack_whose_stride_spoils_its_alignment(gpu):
    a, b, out = (whole((3, 65), "float16")[:, :64].reshape(3, 8, 8) for _ in range(3))
    gpu.check(gs.matmul, a, b, out=out, only=["cublaslt"])


@pytest.mark.parametrize(("left", "right"), [((10, 1), (3, 1)), ((2, 10), (2, 3))])
def test_shapes_must_agree_in_each_dimension(any_gpu, left, right):
    a, b = any_gpu.put(whole(left)), any_gpu.put(whole(right))
    for x, y in ((a, b), (b, a)):
        with pytest.raises(ValueError, match="do not broadcast"):
            gs.add(x, y)
        with pytest.raises(ValueError, match="inner dimensions"):
            gs.matmul(x, y)
        with pytest.raises(ValueError, match="out has shape"):
            gs.geam(x, out=y)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: gs.matmul(x, np.ones((3, 3))), TypeError, "a is on cuda:0 but b is on cpu"),
        (lambda x: gs.add([1, 2, 3], x), TypeError, "b is on cuda:0 but a is on cpu"),
        (lambda x: gs.add(x, x, np.ones((3, 3))), TypeError, "out is on cpu"),
        (
            lambda x: gs.add(np.ones(3), np.ones(3), x),
            TypeError,
            "out is on cuda:0 but a is on cpu",
        ),
        (lambda x: gs.matmul(x, None), TypeError, "None is not an array"),
        (lambda x: gs.matmul(x, 2, x), ValueError, "at least one dimension"),
        (lambda x: gs.matmul(x, gs.pack(np.ones((3, 3))), x), TypeError, "Packed .* for the CPU"),
        (lambda x: gs.nearest(x, x), TypeError, "CPU only, not on a GPU"),
        (lambda x: gs.pack(x), TypeError, "b is on a GPU"),
        (lambda x: np.asarray(gs.conj(x)), TypeError, "on cuda:0 cannot be used on the CPU"),
        (lambda x: gs.add(x, x, gs.conj(x)), TypeError, "cannot be `out`"),
        (lambda x: gs.gemm(x, x, alpha=1j, out=x), TypeError, "complex alpha"),
        (lambda x: gs.gemm(x, x, alpha="2", out=x), TypeError, "alpha must be a number"),
        (lambda x: gs.gemm(x, x, activation="elu", out=x), ValueError, "'tanh' or None"),
        (lambda x: gs.matmul(x, x, dtype=np.longdouble), TypeError, "a GPU cannot compute in"),
        (lambda x: gs.matmul(x, x, dtype=object), TypeError, "a GPU cannot compute in object"),
    ],
)
def test_bad_calls_say_why_and_write_nothing(any_gpu, call, kind, message):
    a = whole((3, 3))
    x = any_gpu.put(a)
    with pytest.raises(kind, match=message):
        call(x)
    assert_same(any_gpu.get(x), a)


def test_arrays_that_a_gpu_cannot_address_are_refused(gpu):
    with pytest.raises(ValueError, match="strides of a must be multiples of 8 bytes"):
        gs.geam(gpu.put(np.ndarray(4, float, np.zeros(40, "u1"), 4)))
    with pytest.raises(ValueError, match="strides of a must be multiples of 8 bytes"):
        gs.geam(gpu.put(np.ndarray(3, float, np.zeros(40, "u1"), 0, (12,))))
    with pytest.raises(TypeError, match="a has dtype >f8"):
        gs.geam(gpu.put(whole(4).astype(">f8")))
