"""gemmsmith.dask.nearest gives gs.nearest's answer, however the operands are cut."""

import numpy as np
import pytest
from support.neighbours import METRICS, assert_same
from support.operands import noise, whole

import gemmsmith as gs

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
gsd = pytest.importorskip("gemmsmith.dask")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("chunks", [-1, (3, 20), (50, 7), ((0, 1, 119, 0), 20)], ids=str)
def test_any_chunks_with_ties_and_nan(metric, chunks):
    queries, points = whole((5, 20), "f4"), np.tile(whole((40, 20), "f4"), (3, 1))
    queries[1, 0] = points[::6, 1] = np.nan
    for k in (1, 110):
        lazy = gsd.nearest(
            da.from_array(queries, (3, 20)), da.from_array(points, chunks), k, metric=metric
        )
        assert [(x.shape, x.dtype) for x in lazy] == [((5, k), "f4"), ((5, k), "i8")]
        assert_same(dask.compute(*lazy), gs.nearest(queries, points, k, metric=metric))


def test_numpy_operands_and_an_unknown_number_of_queries():
    queries, points = noise((8, 20), "f4"), noise((60, 20), "f4")
    lazy = da.from_array(queries, (2, 20))
    found = dask.compute(*gsd.nearest(lazy[lazy[:, 0] > 0], points, 4))
    assert_same(found, gs.nearest(queries[queries[:, 0] > 0], points, 4))


def test_errors_come_before_any_work():
    points = da.ones((10, 3), chunks=5)
    for queries, keywords, message in [
        (np.ones((2, 4)), {}, "width"),
        (np.ones(3), {}, "matrices"),
        (points, {"k": 11}, "k must be"),
        (points, {"metric": "l1"}, "metric"),
    ]:
        with pytest.raises(ValueError, match=message):
            gsd.nearest(queries, points, **keywords)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        gsd.nearest(points, points[points[:, 0] > 0])
    with pytest.raises(TypeError, match="complex"):
        gsd.nearest(points, points * 1j)
    with pytest.raises(TypeError, match="mask"):
        gsd.nearest(points, da.ma.masked_less(points, 0))


def test_tasks_survive_pickling():
    pickle = pytest.importorskip("cloudpickle")
    queries, points = noise((3, 20), "f4"), noise((60, 20), "f4")
    lazy = pickle.loads(pickle.dumps(gsd.nearest(queries, da.from_array(points, (7, 20)), 9)))
    assert_same(dask.compute(*lazy), gs.nearest(queries, points, 9))
