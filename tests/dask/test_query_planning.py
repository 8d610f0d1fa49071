"""`gemmsmith.dask` under Dask's `array.query-planning`, which holds for a whole process."""

import dask
import dask.array as da
import numpy as np
import pytest
from support.operands import whole
from support.oracle import assert_same
from support.processes import isolated

import gemmsmith as gs
import gemmsmith.dask as gd

CALLS = [
    lambda gs, x, y: gs.matmul(x.T, y),
    lambda gs, x, y: gs.matmul(x[:, 0], y[:, 0]),
    lambda gs, x, y: gs.matmul(gs.gram(x + 1, weights=y[:, 0]), y.T)[2:5].sum(axis=0),
    lambda gs, x, y: gs.geam(gs.matmul(x, np.eye(6)), y, alpha=2),
    lambda gs, x, y: gs.einsum("ij,ik,lk->jl", x, y, x),
    lambda gs, x, y: gs.tensordot(x, y),
    lambda gs, x, y: gs.matmul(x[:0].T, y[:0]),
    lambda gs, x, y: gs.nearest(x, y, k=3)[0],
    lambda gs, x, y: gs.nearest(x, y, k=3)[1],
]


@pytest.fixture(autouse=True)
def _query_planning(monkeypatch):
    if not hasattr(da, "array_expr_enabled"):
        pytest.skip("this Dask has no query planning for arrays")
    monkeypatch.setenv("DASK_ARRAY__QUERY_PLANNING", "True")


@isolated
def test_every_function_gives_the_same_values():
    assert da.array_expr_enabled()
    a, b = whole((2, 12, 6))
    x, y = da.from_array(a, ((5, 0, 7), (4, 2))), da.from_array(b, (3, 3))
    results = [call(gd, x, y) for call in CALLS]
    for call, lazy, together in zip(CALLS, results, dask.compute(*results), strict=True):
        wanted = call(gs, a, b)
        assert isinstance(lazy, da.Array)
        assert (lazy.shape, lazy.dtype) == (wanted.shape, wanted.dtype)
        for actual in together, lazy.compute(), lazy.persist().compute():
            assert_same(np.asarray(actual), np.asarray(wanted))
