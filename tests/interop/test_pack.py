"""gs.pack."""

import copy
import pickle

import numpy as np
import pytest
from support.algorithms import check_exact
from support.families import FAMILIES, family_in_force, tiny_caches
from support.marks import sweep
from support.operands import DTYPES, EACH_SIZE, LAYOUTS, laid_out, poison, whole
from support.oracle import assert_same

import gemmsmith as gs


@sweep(("family", "dtype"), FAMILIES, EACH_SIZE, quick=[(x, "float32") for x in FAMILIES])
def test_one_packing_serves_every_family(family, dtype):
    for m, n, k in (1, 1, 1), (5, 63, 7), (7, 65, 9), (13, 257, 600), (1, 530, 33):
        a, packed = whole((m, k), dtype), gs.pack(whole((k, n), dtype))
        with family_in_force(family):
            check_exact(gs.matmul, a, packed)


@sweep("dtype", DTYPES, quick=["float32"])
def test_many_blocks_on_many_threads(dtype):
    a, packed = whole((150, 530), dtype), gs.pack(whole((530, 777), dtype))
    with tiny_caches(), gs.options(threads=3):
        check_exact(gs.matmul, a, packed, hot=True)


def test_everything_that_a_plain_b_allows():
    packed = gs.pack(whole((70, 70), "float32"))
    a = whole((3, 9, 70), "float32")
    check_exact(gs.gemm, a, packed, bias=a[0, 0], activation="relu")
    check_exact(gs.matmul, a[0, 0], packed)
    check_exact(gs.matmul, a, packed, out=a)
    check_exact(gs.matmul, a[0].astype(complex), packed, out=poison((70, 9), complex).T)
    check_exact(gs.gemm, a, packed, c=a, alpha=0)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0)], ids=str)
def test_an_empty_matrix(shape):
    check_exact(gs.matmul, whole((3, shape[0])), gs.pack(np.ones(shape)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_is_a_copy_of_the_matrix(layout):
    b = whole((9, 70))
    given = laid_out(b, layout)
    packed = gs.pack(given)
    given[...] = 0
    assert (packed.shape, packed.dtype) == (b.shape, b.dtype)
    for same in packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed):
        assert isinstance(same, gs.Packed)
        assert_same(same, b)


def test_a_view_is_packed_with_its_conjugation():
    b = whole((5, 7), complex)
    assert_same(gs.pack(gs.adjoint(b)), b.conj().T)


def test_anywhere_else_it_stands_for_the_matrix():
    b = whole((6, 6))
    packed = gs.pack(b)
    assert_same(b @ packed, b.dot(b))
    assert_same(packed @ b, b.dot(b))
    assert_same(gs.add(b, packed), 2 * b)
    assert_same(gs.gram(packed), b.T.dot(b))
    assert_same(gs.matmul(b, gs.adjoint(packed)), b.dot(b.T))


def test_a_plan_tells_a_packed_operand_from_a_plain_one():
    b = whole((6, 6))
    with pytest.raises(ValueError, match="planned as packed"):
        gs.plan(gs.matmul, b, gs.pack(b))(b, np.broadcast_to(1.0, b.shape))


def test_refusals():
    with pytest.raises(ValueError, match=r"\(2, 3, 3\)"):
        gs.pack(np.ones((2, 3, 3)))
    with pytest.raises(TypeError, match="object"):
        gs.pack(np.ones((3, 3), object))
    with pytest.raises(TypeError, match="out"):
        gs.matmul(np.eye(3), np.eye(3), out=gs.pack(np.eye(3)))


@pytest.mark.parametrize(
    ("rows", "stored", "dtype"), [(1, "f8", "f8"), (4, "f8", "f4"), (4, "i8", "i2")]
)
def test_a_tile_never_reaches_past_its_panel(rows, stored, dtype):
    """Few rows, or a narrower dtype=, would make the tile wider than a panel."""
    a = (np.arange(rows * 20) % 3).reshape(rows, 20).astype(stored)
    b = (np.arange(20 * 1100) % 7).reshape(20, 1100).astype(stored)
    check_exact(gs.matmul, a, gs.pack(b), dtype=dtype, hot=True)
