"""gs.quantize."""

import copy
import pickle

import numpy as np
import pytest
from support.algorithms import check_exact, results
from support.families import BEST, FAMILIES, family_in_force, tiny_caches
from support.marks import sweep
from support.operands import LAYOUTS, full_scale, laid_out, noise, poison, whole
from support.oracle import accuracy_check, assert_same, assert_same_bits

import gemmsmith as gs

both_ways = pytest.mark.parametrize("activations", [False, True])


def exact_factors(m, n, k, activations, dtype="float32"):
    a, b = full_scale(whole((k, m), dtype)).T.copy(), full_scale(whole((k, n), "float32"))
    return a, gs.quantize(b * 2.0 ** (np.arange(n) % 5), activations=activations)


@both_ways
@sweep("family", FAMILIES, quick=[BEST])
def test_every_family_and_storage(family, activations):
    for m, n, k in (1, 1, 1), (5, 3, 70), (7, 37, 9), (13, 130, 601), (1, 530, 333), (100, 64, 6):
        with family_in_force(family):
            check_exact(gs.matmul, *exact_factors(m, n, k, activations))


@both_ways
@sweep("dtype", ["float32", "float64", "float16", "int16"], quick=["float32"])
def test_the_whole_epilogue_in_many_blocks(dtype, activations):
    a, q = exact_factors(150, 777, 530, activations, dtype)
    extras = {"c": whole((150, 777), dtype), "bias": whole(777, dtype), "alpha": -2, "beta": 3}
    with tiny_caches(), gs.options(threads=3):
        check_exact(gs.gemm, a, q, **extras, activation="relu", hot=True)


@pytest.mark.slow
@both_ways
def test_stacks_layouts_and_overlap(activations):
    a, q = exact_factors(18, 70, 70, activations)
    check_exact(gs.matmul, a.reshape(3, 6, 70)[:, :5], q)
    check_exact(gs.matmul, a[0], q, hot=True)
    check_exact(gs.matmul, a, q, dtype="float16")
    check_exact(gs.matmul, a, q, out=poison((70, 18), "float64").T)
    for layout in LAYOUTS:
        check_exact(gs.matmul, laid_out(a, layout), q)
    check_exact(gs.matmul, a, q, out=a)


@sweep("family", FAMILIES, quick=[BEST])
def test_the_largest_levels_do_not_saturate(family):
    signs = np.array([[1], [-1]], np.float32)
    q = gs.quantize((signs * np.full(66_572, 127, np.float32)).T, activations=True)
    with family_in_force(family):
        result = gs.matmul(signs * np.full(66_572, 127, np.float32), q)
    assert_same(result, signs * signs.T * np.float32(66_572 * 127**2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_is_one_with_the_matrix_that_it_stands_for(dtype):
    b = noise((300, 70), "float32") * np.geomspace(1e-20, 1e20, 70, dtype="float32")
    a, q = noise((5, 300), dtype), gs.quantize(b)
    assert (abs(np.asarray(q) - b) <= 0.501 * abs(b).max(axis=0) / 127).all()
    accuracy_check(gs.matmul, a, q)(gs.matmul(a, q))


def test_each_row_is_rounded_by_its_own_scale():
    a = noise((9, 301), "float32") * np.geomspace(1e-20, 1e20, 9, dtype="float32")[:, None]
    q = gs.quantize(noise((301, 70), "float32"), activations=True)
    a[::2] = np.maximum(a[::2], 0)
    step = np.ptp(a.astype(float), axis=1, keepdims=True) / 254
    wanted = np.rint(a / step) * step @ np.asarray(q)
    np.testing.assert_allclose(gs.matmul(a, q) / step, wanted / step, atol=1e-2)


def test_a_row_that_is_not_finite_spoils_only_itself():
    a, q = exact_factors(5, 70, 33, True)
    a[3] = 0
    wanted = a @ np.asarray(q)
    a[0, 32], a[2, 0], wanted[[0, 2]] = np.nan, -np.inf, np.nan
    for result in results(gs.matmul, a, q):
        assert_same(result, wanted)


@both_ways
@pytest.mark.parametrize("shape", [(301, 130), (301, 2), (5, 37), (0, 5), (5, 0)], ids=str)
def test_a_pickle_stays_quantised(shape, activations):
    a, q = noise((3, shape[0]), "float32"), gs.quantize(noise(shape), activations=activations)
    assert (q.shape, q.dtype) == (shape, np.float32)
    assert len(pickle.dumps(q)) < shape[0] * shape[1] + 4 * shape[1] + 500
    for same in pickle.loads(pickle.dumps(q)), copy.deepcopy(q):
        assert repr(same) == repr(q)
        assert_same_bits(gs.matmul(a, same), gs.matmul(a, q))


def test_columns_at_the_ends_of_the_range():
    b = np.array([[0, 1e-45, np.finfo(np.float32).max]], np.float32)
    np.testing.assert_allclose(gs.quantize(b), b, 1e-4, 1e-38)


def test_refusals():
    for value in np.nan, np.inf, 1e300:
        with pytest.raises(ValueError, match="column 1 "):
            gs.quantize([[0, value]])
    with pytest.raises(ValueError, match=r"\(3,\)"):
        gs.quantize(np.ones(3))
    with pytest.raises(ValueError, match="overflow"):
        gs.quantize(np.ones((66_573, 1)), activations=True)
    with pytest.raises(TypeError, match="complex"):
        gs.quantize([[1j]])
    with pytest.raises(TypeError, match="True or False"):
        gs.quantize([[1]], activations="relu")
    with pytest.raises(TypeError, match="activations=False"):
        gs.matmul([[1j]], gs.quantize([[1]], activations=True))
