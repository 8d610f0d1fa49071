"""Hypothesis draws shapes, strides, scalars and overlaps. conftest.py fixes its seed."""

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support.algorithms import cold_plan, runners
from support.guards import Guarded
from support.operands import DTYPES, LAYOUTS, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits, expected, result_type
from support.seeds import reseed

import gemmsmith as gs

SIZES = st.integers(0, 9) | st.integers(1, 70) | st.integers(1, 600)
# Nearly every example with a new mixture of strides and scalars compiles a kernel.
examples = pytest.mark.parametrize("count", [6, pytest.param(200, marks=pytest.mark.slow)])


def check_property(count, draw_call):
    @settings(max_examples=count)
    @given(st.data())
    def check(data):
        reseed()
        function, args, kwargs = draw_call(data.draw)
        wanted, out = expected(function, *args, **kwargs), kwargs.get("out")
        with gs.options(threads=data.draw(st.integers(1, 4))):
            name, runner = data.draw(st.sampled_from(list(runners(function, *args, **kwargs))))
            note(name)
            result = runner(*args, **kwargs)
        assert out is None or result is out
        assert_same(result, wanted)

    check()


def operand(draw, shape, dtype, is_out=False):
    x = laid_out((poison if is_out else whole)(shape, dtype), draw(st.sampled_from(LAYOUTS)))
    if x.ndim > 2:
        axes = draw(st.permutations(range(x.ndim)))
        x = x.transpose(axes).copy().transpose(np.argsort(axes)) if axes != sorted(axes) else x
    if x.size:
        x = Guarded(x, draw(st.sampled_from(["low", "high"])), is_writable=is_out).array
    return gs.conj(x) if x.dtype.kind == "c" and not is_out and draw(st.booleans()) else x


def scalars(dtype):
    more = {"b": [], "f": [-1, 2, 0.5], "V": [-1, 2], "c": [-1, 0.5, 1j, 2 - 3j]}
    return st.sampled_from([1, 0, *more.get(dtype.kind, [-1, 3])])


def with_out(draw, function, args, kwargs):
    if draw(st.booleans()):
        shape = expected(function, *args, **kwargs).shape
        kwargs["out"] = operand(draw, shape, result_type(*args, **kwargs), is_out=True)
    return function, args, kwargs


@examples
def test_products(count):
    def draw_call(draw):
        dtype, (m, n, k) = draw(st.sampled_from(DTYPES)), (draw(SIZES) for _ in range(3))
        args = operand(draw, (m, k), dtype), operand(draw, (k, n), dtype)
        kwargs = {"alpha": draw(scalars(dtype)), "beta": draw(scalars(dtype))}
        for name in draw(st.sets(st.sampled_from(["c", "bias"])).map(sorted)):
            kwargs[name] = operand(draw, draw(st.sampled_from([(m, n), (n,), (m, 1), ()])), dtype)
        return with_out(draw, gs.gemm, args, kwargs)

    check_property(count, draw_call)


@examples
def test_stacks_and_vectors(count):
    def draw_call(draw):
        dtype = draw(st.sampled_from(["float64", "complex64", "int16"]))
        shapes = mutually_broadcastable_shapes(
            signature=np.matmul.signature, max_dims=3, max_side=9
        )
        args = [operand(draw, shape, dtype) for shape in draw(shapes).input_shapes]
        return with_out(draw, gs.matmul, args, {})

    check_property(count, draw_call)


@examples
def test_sums(count):
    def draw_call(draw):
        dtype = draw(st.sampled_from(DTYPES))
        shape = (*draw(st.lists(st.integers(1, 4), max_size=2)), draw(SIZES), draw(SIZES))
        other = [draw(st.sampled_from([size, size, 1])) for size in shape]
        shapes = draw(st.permutations([shape, other[draw(st.integers(0, len(shape))) :]]))
        kwargs = {"alpha": draw(scalars(dtype)), "beta": draw(scalars(dtype))}
        return with_out(draw, gs.geam, [operand(draw, x, dtype) for x in shapes], kwargs)

    check_property(count, draw_call)


@examples
def test_gram_matrices(count):
    def draw_call(draw):
        dtype, k = draw(st.sampled_from(DTYPES)), draw(SIZES)
        shape = (*draw(st.lists(st.integers(1, 3), max_size=1)), k, draw(st.integers(0, 90)))
        weights = operand(draw, k, np.empty(0, dtype).real.dtype) if draw(st.booleans()) else None
        return with_out(draw, gs.gram, [operand(draw, shape, dtype)], {"weights": weights})

    check_property(count, draw_call)


@examples
def test_operands_cut_from_one_array(count):
    def draw_call(draw):
        n = draw(st.sampled_from([2, 5, 33, 140]))
        memory = whole((2 * n + 2, 2 * n + 2))

        def cut():
            starts, steps = st.integers(0, 1), st.sampled_from([1, 1, 2, -1])
            x = memory[draw(starts) :, draw(starts) :]
            x = x[: 2 * n, : 2 * n][:: draw(steps)][:n, :n]
            return x.T if draw(st.booleans()) else x

        if draw(st.booleans()):
            return gs.subtract, (cut(), cut()), {"out": cut()}
        return gs.gemm, (cut(), cut()), {"c": cut(), "out": cut()}

    check_property(count, draw_call)


@examples
def test_bits_stay_as_a_shape_earns_better_kernels(count):
    sizes = st.sampled_from([1, 2, 3, 8, 9, 15, 16, 33, 63, 64, 100, 256, 257])

    @settings(max_examples=count)
    @given(st.data(), st.sampled_from("fdFD"), st.sampled_from([(), (), (5,), (70,)]))
    def check(data, dtype, stack):
        def factor(*shape):
            x = noise((*data.draw(st.sampled_from([stack, ()])), *shape), dtype)
            return laid_out(x, data.draw(st.sampled_from(["rows", "columns"])))

        reseed()
        m, n, k = (data.draw(sizes) for _ in range(3))
        a = factor(m, k)
        b = data.draw(st.sampled_from([factor(k, n)] * 3 + [gs.adjoint(a)]))
        with gs.Context():
            first = gs.matmul(a, b)
        for planner in cold_plan, gs.plan:
            assert_same_bits(planner(gs.matmul, a, b)(a, b), first)

    check()


@settings(max_examples=300)
@given(st.lists(st.integers(1, 9), min_size=4, max_size=4), st.lists(st.booleans(), min_size=3))
def test_any_small_stack_through_the_plan_cache(sizes, flags):
    reseed()
    (count, m, n, k), (shares_a, shares_b, has_out, *_) = sizes, flags
    a = whole((1 if shares_a else count, m, k), "float32")
    b = whole((k, n) if shares_b else (count, k, n), "float32")
    out = poison((count, m + 1, n), "float32")[::-1, :m] if has_out else None
    assert_same(gs.matmul(a, b, out), expected(gs.matmul, a, b, out=out))


@settings(max_examples=300)
@given(SIZES, SIZES, SIZES, st.integers(0, 5), st.sampled_from([1, -1]))
def test_any_size_and_row_stride_through_the_plan_cache(m, n, k, padding, step):
    """Few kernels, so many examples: each finds the plans that the others left."""
    reseed()
    a, b = (
        whole((rows, cols + padding), "float32")[::step, :cols] for rows, cols in ((m, k), (k, n))
    )
    assert_same(gs.matmul(a, b), expected(gs.matmul, a, b))
