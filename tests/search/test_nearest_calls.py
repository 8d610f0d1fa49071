"""What gs.nearest accepts and refuses, and how it behaves in its process."""

import signal
from unittest import mock

import numpy as np
import pytest
from support.marks import linux_only
from support.neighbours import assert_same
from support.operands import noise
from support.processes import isolated, memory

import gemmsmith as gs


@pytest.fixture
def pair():
    return noise((3, 20), "f4"), noise((9, 20), "f4")


@pytest.mark.parametrize(
    "shapes, keywords, error, message",
    [
        (((2, 3), (5, 4)), {}, ValueError, "width 3 but points have 4"),
        (((3,), (5, 3)), {}, ValueError, r"x\[None\]"),
        (((2, 3), (2, 5, 3)), {}, ValueError, "matrices"),
        (((2, 3), (5, 3)), {"k": 0}, ValueError, "from 1 to the 5 points, not 0"),
        (((2, 3), (5, 3)), {"k": -1}, ValueError, "not -1"),
        (((2, 3), (5, 3)), {"k": 6}, ValueError, "not 6"),
        (((0, 3), (0, 3)), {}, ValueError, "0 points"),
        (((2, 3), (5, 3)), {"k": 2.0}, TypeError, "k must be an integer, not float"),
        (((2, 3), (5, 3)), {"metric": "L2"}, ValueError, "'l2', 'dot' or 'cosine', not 'L2'"),
        (((2, 3), (5, 3)), {"metric": ["l2"]}, ValueError, "metric must be"),
    ],
)
def test_bad_arguments(shapes, keywords, error, message):
    with pytest.raises(error, match=message):
        gs.nearest(*map(np.ones, shapes), **keywords)


@pytest.mark.parametrize("dtype", [complex, object, "U1", "m8[s]", np.longdouble])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="points have dtype"):
        gs.nearest(np.ones((2, 3)), np.ones((5, 3), dtype))


def test_array_likes(pair, tmp_path):
    queries, points = pair
    np.save(tmp_path / "points.npy", points)
    mapped = np.load(tmp_path / "points.npy", mmap_mode="r")
    for other in (mapped, gs.pack(points), gs.matrix_transpose(points.T), gs.conj(points)):
        found = gs.nearest(queries, other, np.int64(2))
        assert all(type(x) is np.ndarray for x in found)
        assert_same(found, gs.nearest(queries, points, 2))


def test_labels_must_agree(pair):
    pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")
    queries, points = (pd.DataFrame(x) for x in pair)
    assert_same(gs.nearest(queries, points), gs.nearest(*pair))
    assert_same(gs.nearest(queries, xr.DataArray(pair[1])), gs.nearest(*pair))
    with pytest.raises(ValueError, match=r"different labels.*np\.asarray"):
        gs.nearest(queries, points.iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"different names.*np\.asarray"):
        gs.nearest(xr.DataArray(pair[0], dims=("q", "x")), xr.DataArray(pair[1], dims=("p", "y")))


def test_units_and_masks_are_refused(pair):
    units = pytest.importorskip("astropy.units")
    with pytest.raises(TypeError, match=r"arithmetic of its own.*np\.asarray"):
        gs.nearest(pair[0], pair[1] * units.m)
    with pytest.raises(TypeError, match="mask"):
        gs.nearest(np.ma.masked_less(pair[0], 0), pair[1])


def test_tensors(pair):
    torch = pytest.importorskip("torch")
    queries, points = map(torch.from_numpy, pair)
    for operands in ((queries, points), (pair[0], points)):
        scores, indices = gs.nearest(*operands, 2)
        assert (scores.dtype, indices.dtype) == (torch.float32, torch.int64)
        assert_same((scores.numpy(), indices.numpy()), gs.nearest(*pair, 2))
    halves = queries.bfloat16(), points.bfloat16()
    for x, y in zip(gs.nearest(*halves), gs.nearest(*(x.float() for x in halves)), strict=True):
        assert torch.equal(x, y)
    with pytest.raises(TypeError, match=r"x\.to\(dtype\)"):
        gs.nearest(queries, points.double())
    with pytest.raises(TypeError, match="gradients"):
        gs.nearest(queries.clone().requires_grad_(), points)


def test_a_gpu_operand_is_refused(pair):
    torch = pytest.importorskip("torch")
    on_gpu = mock.patch.object(torch.Tensor, "device", torch.device("cuda:0"))
    points = torch.from_numpy(pair[1])
    with on_gpu, pytest.raises(TypeError, match=r"CPU only, not on a GPU.*cuda:0.*x\.cpu\(\)"):
        gs.nearest(pair[0], points)


def test_a_plan_is_cached_for_each_metric(pair, own_context):
    for metric in ("l2", "dot", "l2", "dot"):
        gs.nearest(*pair, metric=metric)
    assert own_context.cache_info()[:2] == (2, 2)


@pytest.mark.slow
@linux_only
@isolated
def test_memory_does_not_grow_with_queries_times_points():
    queries, points = noise((5000, 16), "f4"), noise((100_000, 16), "f4")
    with mock.patch("gemmsmith._cpu.planning.search.COMPILE_CYCLES", 0), gs.options(threads=2):
        gs.nearest(queries[:500], points[:10_000], 5)
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # forgets the peak
        before = memory("VmHWM")
        gs.nearest(queries, points, 5)
    assert memory("VmHWM") - before < 8 << 20  # all the scores would take 2 GB


@pytest.mark.slow
@pytest.mark.parametrize("m", [2, 3000])
def test_ctrl_c_ends_a_search_of_hours(m):
    queries = noise((m, 32), "f4")
    points = np.broadcast_to(noise(32, "f4"), (4_000_000_000, 32))
    with mock.patch("gemmsmith._cpu.planning.search.COMPILE_CYCLES", 0):
        gs.nearest(queries, points[:20_000], 3)  # so that the signal does not meet the compiler
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            gs.nearest(queries, points, 3)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)
    assert gs.nearest(queries, points[:50], 3)[1].tolist() == [[0, 1, 2]] * m
