"""gs.nearest finds what a direct comparison of every pair finds."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.families import BEST, FAMILIES, family_in_force, tiny_caches
from support.guards import Guarded
from support.marks import sweep
from support.neighbours import METRICS, assert_nearest, assert_same, best_of, scores_of
from support.operands import BFLOAT16, DTYPES, LAYOUTS, laid_out, noise, whole

import gemmsmith as gs
from gemmsmith._cpu.planning import search

REAL = [x for x in DTYPES if x.kind != "c"]
FEW, MANY = 3, 37  # queries that meet the points in tiles of dots, and in packed panels
F32, F64, I8 = np.dtype("f4"), np.dtype("f8"), np.dtype("i1")


def assert_unfiltered(queries, points, k, metric):
    """With k as large as the set, nothing can be passed over. Returns what k finds."""
    found = gs.nearest(queries, points, k, metric=metric)
    assert_same(found, [x[:, :k] for x in gs.nearest(queries, points, len(points), metric=metric)])
    return found


def compiling_sizes_in():
    return mock.patch.object(search, "COMPILE_CYCLES", 0)


def test_the_default_is_the_one_nearest_by_squared_distance():
    scores, indices = gs.nearest([[0.0, 0.0], [4.0, 5.0]], [[3.0, 4.0], [0.0, 2.0], [9.0, 9.0]])
    assert scores.tolist() == [[4], [2]] and indices.tolist() == [[1], [0]]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("m", [FEW, MANY])
def test_against_wide_precision(metric, m):
    queries, points = noise((m, 45), F32), noise((701, 45), F32)
    for k in (1, 2, 8, 9, 100, 300, 701):
        assert_nearest(gs.nearest(queries, points, k, metric=metric), queries, points, k, metric)


@sweep(
    "dtype, metric, m",
    REAL,
    METRICS,
    [FEW, MANY],
    quick=[(F64, "cosine", FEW), (BFLOAT16, "dot", FEW), (np.dtype("f2"), "l2", MANY)],
)
def test_every_dtype(dtype, metric, m):
    queries, points = noise((m, 21), dtype), noise((150, 21), dtype)
    found = assert_unfiltered(queries, points, 5, metric)
    assert found[0].dtype == (F32 if dtype.kind in "fV" and dtype != F64 else F64)
    assert_nearest(found, queries, points, 5, metric)


@sweep("metric, m", ["l2", "dot"], [FEW, MANY], quick=[("l2", MANY)])
def test_int8_scores_are_exact_beyond_float32(metric, m):
    queries, points = noise((m, 4000), I8), noise((70, 4000), I8)
    points[:40] = queries[0]
    points[:40, 0] = np.arange(40)[::-1]
    expected = best_of(scores_of(queries, points, metric)[0], 50, metric)
    assert abs(expected[0]).max() > 2**24
    assert_same(gs.nearest(queries, points, 50, metric=metric), expected)


@sweep(
    "own, other, metric, family",
    ["u1", "i1"],
    ["u1", "i1"],
    METRICS,
    FAMILIES,
    quick=[("u1", "i1", "l2", BEST)],
)
def test_the_filter_on_bytes_loses_nothing(own, other, metric, family):
    with family_in_force(family):
        for width in 1, 33, 1025:
            queries, points = noise((MANY, width), own), noise((150, width), other)
            assert_unfiltered(queries, points, 5, metric)
            assert_unfiltered(queries // 64 + 100, np.asfortranarray(points // 64 + 100), 1, metric)


@pytest.mark.parametrize("width", [33_025, 33_026])
def test_the_largest_bytes_at_the_width_where_int32_overflows(width):
    queries, points = np.full((20, width), 255, "u1"), np.full((20, width), 255, "u1")
    points[:, 0] = np.arange(20)
    scores, indices = gs.nearest(queries, points, 2, metric="dot")
    assert (indices == [19, 18]).all() and (scores == 255 * (255 * (width - 1) + indices)).all()


@sweep("width, dtype", [1024, 3000, 6000], [F32, F64], quick=[(6000, F32)])
def test_long_vectors_with_ties_and_nan(width, dtype):
    queries, points = whole((MANY, width), dtype), whole((130, width), dtype)
    points[50:70], points[3, 1], points[80, 2], queries[5, 0] = queries[0], np.nan, np.inf, np.nan
    for k in 1, 7:
        assert_unfiltered(queries, points, k, "l2")


@sweep("own, other", [F32, F64], [I8, BFLOAT16, F32], quick=[(F32, I8)])
def test_mixed_dtypes(own, other):
    queries, points = noise((FEW, 20), own), noise((90, 20), other)
    found = gs.nearest(queries, points, 4)
    assert found[0].dtype == own
    assert_nearest(found, queries, points, 4, "l2")


@sweep("layout, m", LAYOUTS, [FEW, MANY], quick=[("columns", FEW), ("reversed", MANY)])
def test_every_layout_gives_the_same_bits_and_reads_only_its_own_memory(layout, m):
    queries, points = noise((m, 19), F32), noise((131, 19), F32)
    for end in ("low", "high"):
        guarded = [Guarded(laid_out(x, layout), end) for x in (queries, points)]
        assert_same(gs.nearest(*(x.array for x in guarded), 7), gs.nearest(queries, points, 7))


@sweep("family, metric", FAMILIES, METRICS, quick=[("avx2", "l2")])
def test_every_family_gives_the_same_bits(family, metric):
    for m, k in (FEW, 9), (MANY, 1):
        queries, points = noise((m, 35), F32), noise((333, 35), F32)
        with family_in_force(family):
            found = gs.nearest(queries, points, k, metric=metric)
        assert_same(found, gs.nearest(queries, points, k, metric=metric))


@sweep("width", [1, 2, 8, 16, 17, 64, 1100, 300_000], quick=[17])
def test_a_hot_shape_keeps_its_bits(width):
    for m, k in (FEW, 3), (MANY, 1):
        queries, points = noise((m, width), F32), noise((5 if width > 2000 else 150, width), F32)
        with gs.Context(), compiling_sizes_in():
            found = gs.nearest(queries, points, k)
        assert_same(found, gs.nearest(queries, points, k))
        assert_nearest(found, queries, points, k, "l2")


@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize("m", [FEW, MANY])
def test_ties_go_to_the_lowest_index(metric, m):
    queries, points = whole((m, 17), F32), np.tile(whole((60, 17), F32), (10, 1))
    scores, _ = scores_of(queries, points, metric)
    for k in (1, 25, 300):
        assert_same(gs.nearest(queries, points, k, metric=metric), best_of(scores, k, metric))


@pytest.mark.parametrize("m", [FEW, MANY])
@pytest.mark.parametrize("offset", [1e3, 1e6])
def test_each_point_finds_itself_far_from_the_origin(m, offset):
    points = (noise((900, 32)) + offset).astype(F32)
    points[300:600] *= -1  # so that no centre suits them all
    chosen = np.arange(m) * (899 // m)
    found = assert_unfiltered(points[chosen], points, 6, "l2")
    assert (found[0][:, 0] == 0).all() and (found[1][:, 0] == chosen).all()
    assert_nearest(found, points[chosen], points, 6, "l2")


@sweep(
    "dtype, metric, m",
    [F32, F64],
    METRICS,
    [FEW, MANY],
    quick=[(F32, metric, m) for metric in METRICS for m in (FEW, MANY)],
)
def test_the_estimates_lose_nothing_at_any_scale(dtype, metric, m):
    """Scores a few roundings apart, among norms that underflow and overflow."""
    limits = np.finfo(dtype)
    close = 1 + 4 * float(limits.eps) * noise((200, 24))
    points = np.concatenate([noise(24) * close, noise((300, 24))])[np.argsort(noise(500))]
    root = float(np.sqrt(limits.max))
    scales = 1, root, root / 8, root / 64, 1 / root, 1e-3 / root, 1e3 / root, float(limits.tiny)
    for first in scales:
        for second in scales:
            x, y = (points[:m] * first).astype(dtype), (points * second).astype(dtype)
            for k in (1, 10):
                assert_unfiltered(x, y, k, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("m", [FEW, MANY])
def test_nan_comes_last_and_infinity_in_its_place(metric, m):
    queries, points = whole((m, 20), F32), whole((200, 20), F32)
    queries[1, 3], queries[2, 5] = np.nan, np.inf
    points[::7, 2], points[1::9, 5], points[2::11, 4] = np.nan, np.inf, -np.inf
    points[0, 2] = -np.nan
    exact, _ = scores_of(queries, points, metric)
    for k in (1, 30, 190):
        scores, indices = assert_unfiltered(queries, points, k, metric)
        expected = best_of(exact, k, metric)
        np.testing.assert_allclose(scores, expected[0].astype(F32), atol=1e-6)
        is_special = ~np.isfinite(scores)
        assert (indices[is_special] == expected[1][is_special]).all()
        assert indices[1].tolist() == list(range(k))


@pytest.mark.parametrize("m", [FEW, MANY])
def test_a_zero_vector_has_cosine_zero(m):
    queries, points = abs(noise((m, 20), F32)), -abs(noise((100, 20), F32))
    queries[0] = points[[70, 90]] = 0
    scores, indices = gs.nearest(queries, points, 2, metric="cosine")
    assert not scores.any() and not np.signbit(scores).any()
    assert indices.tolist() == [[0, 1]] + [[70, 90]] * (m - 1)


@sweep("dtype", [F32, F64], quick=[F32, F64])
def test_cosine_does_not_depend_on_length(dtype):
    queries, points = noise((FEW, 20), dtype), noise((100, 20), dtype)
    points[:FEW] = queries
    exponents = np.linspace(-0.8, 0.9, 100)[:, None] * np.finfo(dtype).maxexp
    found = gs.nearest(queries, np.ldexp(points, exponents.astype(int)), 9, metric="cosine")
    assert_same(found, gs.nearest(queries, points, 9, metric="cosine"))
    assert (found[0][:, 0] == 1).all()


def test_empty_and_broadcast_operands():
    assert [x.shape for x in gs.nearest(np.ones((0, 3)), np.ones((5, 3)), 2)] == [(0, 2)] * 2
    assert_same(gs.nearest(np.ones((2, 0)), np.ones((5, 0)), 2), ([[0, 0]] * 2, [[0, 1]] * 2))
    ones = np.broadcast_to(np.float32(1), (100, 20))
    assert_same(gs.nearest(ones[:2] * 3, ones, 2), ([[80, 80]] * 2, [[0, 1]] * 2))


def test_more_points_than_32_bits_count():
    queries, points = noise((FEW, 20), F32), noise((300, 20), F32)
    with gs.Context(), mock.patch.object(search, "_MAX_NARROW_POINTS", 0):
        found = gs.nearest(queries, points, 9)
    assert_same(found, gs.nearest(queries, points, 9))


@pytest.mark.parametrize("m, k", [(1, 10), (FEW, 300), (MANY, 1), (MANY, 10), (700, 10)])
def test_threads_blocks_and_rounds_change_nothing(m, k):
    queries, points = whole((m, 24), F32), whole((20_000, 24), F32)
    with gs.options(threads=1):
        expected = gs.nearest(queries, points, k)
    assert_same(
        [x[:2] for x in expected], best_of(scores_of(queries[:2], points, "l2")[0], k, "l2")
    )
    short_tasks = mock.patch("gemmsmith._cpu.schedule.search.LONGEST_TASK_CYCLES", 50_000)
    for threads in (1, 2, 3, 7):
        with gs.options(threads=threads), tiny_caches(), short_tasks:
            assert_same(gs.nearest(queries, points, k), expected)
        with gs.options(threads=threads):
            assert_same(gs.nearest(queries, points, k), expected)


def searches(dtypes, layouts, families):
    return st.fixed_dictionaries(
        {
            "m": st.integers(1, 50),
            "n": st.integers(1, 400),
            "width": st.integers(1, 70),
            "share": st.floats(0, 1),
            "metric": st.sampled_from(METRICS),
            "dtypes": st.tuples(*[st.sampled_from(dtypes)] * 2),
            "layouts": st.tuples(*[st.sampled_from(layouts)] * 2),
            "values": st.sampled_from([noise, whole]),
            "offset": st.sampled_from([0, 100]),
            "threads": st.integers(1, 4),
            "family": st.sampled_from(families),
        }
    )


def check_search(m, n, width, share, metric, dtypes, layouts, values, offset, threads, family):
    queries, points = (
        laid_out(values((rows, width), dtype) + dtype.type(offset), layout)
        for rows, dtype, layout in zip((m, n), dtypes, layouts, strict=True)
    )
    k = max(1, round(share**3 * n))
    with family_in_force(family), gs.options(threads=threads), tiny_caches():
        found = gs.nearest(queries, points, k, metric=metric)
    assert_nearest(found, queries, points, k, metric)


@settings(max_examples=40)
@given(searches([F32], ["rows", "padded", "unaligned"], [BEST]))
def test_all_arguments_together(case):
    check_search(**case)


@pytest.mark.slow
@settings(max_examples=150)
@given(searches([x for x in REAL if x.itemsize < 8 or x == F64], LAYOUTS, FAMILIES))
def test_all_arguments_together_in_every_type(case):
    check_search(**case)
