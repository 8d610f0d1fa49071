"""`gemmsmith.dask.einsum` and `tensordot`."""

import dask.array as da
import numpy as np
import pytest
from support.operands import whole
from test_dask import check, cut

import gemmsmith.dask as gd


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ijk,kjl->li", [(5, 6, 7), (7, 6, 4)]),
        ("ij,ij", [(5, 6), (5, 6)]),
        ("iij->ji", [(5, 5, 3)]),
        ("ii", [(7, 7)]),
        ("...j,...j->...", [(4, 1, 5), (6, 5)]),
        ("ij,jk", [(4, 1), (5, 3)]),
        ("ij,jk", [(4, 0), (0, 3)]),
        (",", [(), ()]),
        ("eqi,eqj,eq->eij", [(6, 2, 2), (6, 2, 2), (6, 2)]),
        ("aij,jk,kl,lm->ami", [(1, 5, 6), (6, 7), (7, 4), (4, 5)]),
        ("ij,jk,ki", [(5, 6), (6, 7), (7, 5)]),
    ],
)
def test_einsum_of_any_chunks(subscripts, shapes):
    operands = [whole(shape) for shape in shapes]
    lazy = [
        cut(x, tuple(2 + (i + axis) % 2 for axis in range(x.ndim))) for i, x in enumerate(operands)
    ]
    check(gd.einsum(subscripts, *lazy), np.einsum(subscripts, *operands))


@pytest.mark.parametrize("axes", [0, 1, 3, ([2, 0], [0, 1])], ids=str)
def test_tensordot(axes):
    a, b = whole((4, 4, 4)), whole((4, 4, 4))
    check(gd.tensordot(cut(a, 3), b, axes), np.tensordot(a, b, axes))


def test_lists_of_subscripts_and_a_wider_dtype():
    q = np.full((4, 4), 100, np.int8)
    check(gd.einsum(cut(q, 2), [0, 1], q, [1, 2], dtype="i4"), np.full((4, 4), 40_000, "i4"))


def test_halves_are_rounded_once():
    large, small = (cut(np.full((2, 2), x, "f2"), 1) for x in (1024, 2.0**-12))
    check(gd.einsum("ij,jk,kl", large, large, small, optimize=False), np.full((2, 2), 1024, "f2"))


def test_results_that_differ_only_in_subscripts_are_told_apart():
    a = whole((4, 4))
    x = cut(a, 2)
    check(gd.einsum("ij,jk->ik", x, x) - gd.einsum("ij,kj->ik", x, x), a @ a - a @ a.T)


def test_a_chain_of_matrices_goes_pair_by_pair():
    x = da.ones((12, 12), chunks=2)
    assert len(gd.einsum("ab,bc,cd,de", x, x, x, x).dask) < 6**4


def test_unknown_lengths():
    a = whole((12, 3))
    x, keep = cut(a, (4, 3)), np.arange(12) % 4 > 0
    rows, kept = x[cut(keep, 4)], a[keep]
    wanted = np.einsum("ni,nj,nk", kept, kept, kept)
    check(gd.einsum("ni,nj,nk", rows, rows, rows), wanted)
    other = x[cut(~keep, 4)]  # blocks of one row, which must not broadcast
    with pytest.raises(ValueError, match="cut differently"):
        gd.einsum("ni,nj,nk", rows, other, rows).compute(scheduler="sync")


def test_a_mistake_raises_at_the_call():
    x = da.ones((4, 3), chunks=2)
    with pytest.raises(ValueError, match="label 'j'"):
        gd.einsum("ij,jk", x, x)
    with pytest.raises(TypeError, match="cannot cast"):
        gd.einsum("ij,kj", x, x, dtype="f4")
    with pytest.raises(ValueError, match="does not match"):
        gd.tensordot(x, x, 1)
