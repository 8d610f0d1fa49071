"""`gemmsmith.dask`: its graphs on one thread, then a cluster of real processes on loopback."""

import os
import runpy
import signal
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from dask.core import get_deps
from distributed import Client
from support.operands import noise, whole
from support.oracle import assert_same, expected
from support.processes import PATIENCE, run_python

import gemmsmith as gs
import gemmsmith.dask as gd
from gemmsmith._core.settings import current_settings
from gemmsmith.dask import _blocks

WORKERS, MEMORY_LIMIT = 2, 400_000_000


def cut(x, chunks):
    return da.from_array(x, chunks=chunks)


def check(lazy, wanted):
    assert isinstance(lazy, da.Array)
    assert lazy.dtype == wanted.dtype
    assert_same(lazy.compute(scheduler="sync"), wanted)
    if not np.isnan(lazy.size) and lazy.ndim and hasattr(lazy, "blocks"):  # not if it is planned
        last = lazy.blocks[(-1,) * lazy.ndim]
        assert (lazy.shape, last.shape) == (wanted.shape, last.compute(scheduler="sync").shape)


@pytest.mark.parametrize(
    ("a", "a_chunks", "b", "b_chunks"),
    [
        ((20, 30), -1, (30, 10), -1),
        ((20, 30), (7, 4), (30, 10), (11, 3)),
        ((20, 30), (-1, 1), (30, 10), -1),
        ((20, 30), ((20, 0), (10, 0, 20)), (30, 10), ((0, 15, 15), (10,))),
        ((20, 30), 10, (30,), 7),
        ((30,), 10, (30, 10), 5),
        ((30,), 4, (30,), 7),
        ((3, 1, 8, 8), (2, 1, 4, 4), (4, 8, 4), (2, 4, 4)),
        ((20, 1), 5, (1, 10), 5),
        ((4, 0), 2, (0, 4), 2),
        ((0, 4), 2, (4, 4), 3),
    ],
    ids=str,
)
def test_matmul_of_any_chunks(a, a_chunks, b, b_chunks):
    a, b = whole(a), whole(b)
    check(gd.matmul(cut(a, a_chunks), cut(b, b_chunks)), a @ b)


def test_other_operands_become_dask_arrays():
    a, b = whole((20, 30)), whole((30, 10))
    for other in (b, b.tolist(), gs.matrix_transpose(b.T), gs.pack(b)):
        check(gd.matmul(cut(a, 7), other), a @ b)


def test_python_integers_stay_exact():
    a = np.full(4, 2**70, object)
    assert gd.matmul(cut(a, 1), a).compute(scheduler="sync") == 2**142


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_gram(dtype, is_weighted):
    a, weights = whole((24, 12), dtype), whole(24, "float32") if is_weighted else None
    lazy = gd.gram(cut(a, 4), weights=cut(weights, 8) if is_weighted else None)
    check(lazy, expected(gs.gram, a, weights=weights))


def test_gram_is_hermitian_to_the_bit():
    weights = noise(24, "float32")
    result = gd.gram(cut(noise((24, 12), "complex64"), 4), weights=weights).compute()
    assert_same(result, result.conj().T)


def test_stacks_of_weights_broadcast():
    a, weights = whole((8, 8)), whole((2, 8))
    check(gd.gram(cut(a, 4), weights=cut(weights, (1, 4))), expected(gs.gram, a, weights=weights))


def test_geam():
    a, b, row = whole((20, 30), "float32"), whole((30, 20), "float32"), whole(30, "float32")
    check(gd.geam(cut(a, 7), cut(b, 4).T, alpha=2, beta=-3), 2 * a - 3 * b.T)
    check(gd.geam(cut(a, 7), row), a + row)
    check(gd.geam(cut(a, 7), alpha=np.float64(2)), 2 * a)
    check(gd.geam(2.0, cut(a, 7), beta=-1), 2 - a)


def test_dtype_widens_and_integers_otherwise_wrap():
    a = cut(np.full((1, 2049), 127, np.int8), 200)
    check(gd.matmul(a, a.T, dtype="int32"), np.array([[33_048_321]], np.int32))
    check(gd.matmul(a, a.T), np.array([[33_048_321 % 256]], np.int8))


def test_halves_are_rounded_once():
    # 2048 + 1 is 2048 in float16, and so is any partial sum here that is rounded early.
    a = np.array([[2048, 1, 0, 0, 1]], np.float16)
    check(gd.matmul(cut(a, 1), np.ones((5, 1), np.float16)), np.array([[2050]], np.float16))


def test_rows_chosen_by_a_mask():
    a = whole((24, 12))
    lazy, kept = cut(a, 4)[cut(a[:, 0] > 0, 4)], a[a[:, 0] > 0]
    check(gd.gram(lazy), kept.T @ kept)
    check(gd.matmul(lazy.T, lazy), kept.T @ kept)
    check(gd.geam(lazy, lazy), 2 * kept)


def in_blocks(x, chunks, unknown=()):
    """Cut exactly so, with the lengths along the `unknown` axes hidden from Dask."""
    lazy = cut(x, chunks)
    hidden = [(np.nan,) * len(c) if i in unknown else c for i, c in enumerate(lazy.chunks)]
    return lazy.map_blocks(np.copy, chunks=tuple(hidden), name=f"hidden-{unknown}-{lazy.name}")


# Each makes two operands share an axis, which is the first of both arguments.
SHARING_AN_AXIS = {
    "geam": lambda gs, x, y: gs.geam(x, y),
    "geam of vectors": lambda gs, x, y: gs.geam(x[:, 0], y[:, 0]),
    "geam of columns": lambda gs, x, y: gs.geam(x.T, y[:, 0]),
    "inner": lambda gs, x, y: gs.matmul(x.T, y),
    "dot": lambda gs, x, y: gs.matmul(x[:, 0], y[:, 0]),
    "stack": lambda gs, x, y: gs.matmul(x[:, None, :], y[:, :, None]),
    "weights": lambda gs, x, y: gs.gram(x, weights=y[:, 0]),
    "stack of weights": lambda gs, x, y: gs.gram(x[:, :, None], weights=y),
}


@pytest.mark.parametrize("name", SHARING_AN_AXIS)
@pytest.mark.parametrize("cuts", [((3, 1), (1, 3)), ((1, 0), (0, 1)), ((2, 2), (1, 1))], ids=str)
def test_unknown_lengths_cut_differently_are_never_paired(name, cuts):
    x, y = (in_blocks(whole((sum(rows), 4)), (rows, 2), unknown=[0]) for rows in cuts)
    with pytest.raises(ValueError, match=r"cut differently.*compute_chunk_sizes"):
        SHARING_AN_AXIS[name](gd, x, y).compute(scheduler="sync")


@pytest.mark.parametrize("name", SHARING_AN_AXIS)
@pytest.mark.parametrize(
    ("first", "second", "unknown"),
    [
        ((3, 0, 1), (3, 0, 1), [0]),
        ((0, 0), (0, 0), [0]),
        ((0, 0, 0, 0), (0, 0), []),
        ((0,), (0, 0, 0), []),
        ((0, 1), (1, 0, 0), []),
        ((0, 3, 0, 1), (1, 3, 0), []),
    ],
    ids=str,
)
def test_empty_blocks_along_a_shared_axis(name, first, second, unknown):
    a, b = whole((2, sum(first), 4))
    x, y = in_blocks(a, (first, (1, 3)), unknown), in_blocks(b, (second, (2, 0, 2)), unknown)
    call = SHARING_AN_AXIS[name]
    check(call(gd, x, y), call(gs, a, b))


def test_an_unknown_length_broadcasts_only_as_a_whole_axis():
    a, row = whole((4, 2)), whole((1, 2))
    check(gd.geam(row, in_blocks(a, ((1, 3), 1), [0])), row + a)
    check(gd.geam(in_blocks(row, -1, [0]), in_blocks(a, -1, [0])), row + a)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        weights = in_blocks(row[:, 0], -1, [0])
        gd.gram(in_blocks(a, (4, 1), [0]), weights=weights).blocks[0, 1].compute()


def test_a_long_sum_is_a_tree():
    dependencies, _ = get_deps(dict(gd.gram(da.ones((256, 2), chunks=(1, 2))).dask))

    def height(key):
        return 1 + max(map(height, dependencies[key]), default=0)

    assert max(map(len, dependencies.values())) == 4
    assert max(map(height, dependencies)) == 6  # a block, its product and four levels of sums


def test_different_calls_share_no_keys():
    a, weights = whole((8, 8)), whole(8)
    x = cut(a, 4)
    lazy = [gd.matmul(x, x), gd.matmul(x, x.T), gd.gram(x), gd.gram(x, weights=weights)]
    lazy += [gd.geam(x, alpha=2), gd.geam(x, alpha=3)]
    wanted = [a @ a, a @ a.T, a.T @ a, a.T * weights @ a, 2 * a, 3 * a]
    assert_same(dask.compute(*lazy), wanted)
    assert gd.gram(x).name == gd.gram(x).name != gd.gram(x, dtype="float32").name


def never_computed(shape, chunks=2):
    return da.ones(shape, chunks=chunks).map_blocks(
        lambda _: 1 / 0, meta=np.ones((0,) * len(shape))
    )


def unknown_rows(chunks):
    x = never_computed((4, 4), chunks)
    return x[x[:, 0] > 0]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: gd.matmul(x, np.ones((3, 4))), ValueError, r"\(4, 4\) and b has shape \(3, 4\)"),
        (lambda x: gd.matmul(x[:, :1], x), ValueError, "inner dimensions 1 and 4"),
        (lambda x: gd.gram(x[0]), ValueError, "two dimensions"),
        (lambda x: gd.gram(x, weights=np.ones(3)), ValueError, "one weight"),
        (lambda x: gd.geam(x, x[:3]), ValueError, "do not broadcast"),
        (lambda x: gd.geam(x, alpha=1j), TypeError, "complex"),
        (lambda x: gd.geam(x, alpha=x.sum()), TypeError, "must be numbers"),
        (lambda x: gd.matmul(unknown_rows(2).T, x), ValueError, "compute_chunk_sizes"),
        (lambda x: gd.geam(unknown_rows(2), unknown_rows(4)), ValueError, "compute_chunk_sizes"),
        (lambda x: gd.gram(da.ma.masked_less(x, 0)), TypeError, "mask"),
        (lambda x: gd.gram(x.map_blocks(scipy.sparse.csr_array)), TypeError, "sparse"),
        (lambda x: gd.gram(dask.delayed(x)), TypeError, "from_delayed"),
    ],
)
def test_bad_operands_are_refused_before_computing(call, error, cause):
    with pytest.raises(error, match=cause):
        call(never_computed((4, 4)))


def test_a_block_gets_one_thread_unless_configured(monkeypatch):
    def threads_seen():
        return gd.gram(np.ones((2, 2))).compute()[0, 0]

    monkeypatch.setattr(_blocks, "gram", lambda a, **_: a * gs.num_threads())
    with gs.options(threads=5), dask.config.set(scheduler="sync"):
        assert threads_seen() == 1
        with dask.config.set({"gemmsmith.threads": 3}):
            assert threads_seen() == 3
        with dask.config.set({"gemmsmith.threads": 0}), pytest.raises(ValueError, match="threads"):
            gd.gram(np.ones((2, 2)))


def test_an_array_keeps_the_accuracy_it_was_built_under(monkeypatch):
    monkeypatch.setattr(_blocks, "gram", lambda a, **_: a * current_settings().is_normwise)
    a = cut(np.ones((1, 1)), 1)
    usual = gd.gram(a)
    with gs.options(accuracy="normwise"):
        fast = gd.gram(a)
        assert dask.compute(usual, fast, scheduler="sync") == (0, 1)
    assert dask.compute(usual, fast, scheduler="sync") == (0, 1)


def test_without_dask_the_import_names_the_extra():
    code = (
        "import sys; sys.modules['dask'] = None\n"
        "try: import gemmsmith.dask\n"
        "except ImportError as error: print(error)"
    )
    assert "gemmsmith[dask]" in run_python(code)


@pytest.fixture(scope="module")
def client():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dask_gram.py"))
    cluster = example["local_cluster"](WORKERS, MEMORY_LIMIT)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def on(client, lazy):
    return client.compute(lazy).result(PATIENCE)


def test_workers_run_the_blocks(client):
    a, b = whole((24, 12)), whole((12, 24))
    x, y = client.persist([cut(a, 4), cut(b, (3, 8))])
    assert_same(on(client, gd.geam(gd.matmul(x, y), gd.gram(y), beta=-1)), a @ b - b.T @ b)
    assert_same(on(client, x), a)  # no task wrote to a block that it was given
    misses = client.run(lambda: gs.current_context().cache_info().misses)
    assert len(misses) == WORKERS and all(misses.values())


@pytest.mark.slow
def test_gram_of_five_times_the_memory_limit(client):
    rows, columns = 125_000, 16
    blocks = 5 * WORKERS * MEMORY_LIMIT // (8 * rows * columns)

    def numbered(block_id):
        return np.full((rows, columns), float(block_id[0]))

    x = da.map_blocks(numbered, chunks=((rows,) * blocks, (columns,)), meta=np.ones((0, 0)))
    processes = client.run(os.getpid)
    total = float(rows * sum(i * i for i in range(blocks)))
    assert_same(on(client, gd.gram(x)), np.full((columns, columns), total))
    assert client.run(os.getpid) == processes  # none was restarted for its memory


def test_a_worker_lost_mid_job(client, tmp_path):
    a, note = whole((256, 4)), tmp_path / "lost"

    def dying_once(block):
        # By its tenth block, a worker holds partial sums that nobody else has.
        seen = tmp_path / str(os.getpid())
        with seen.open("a") as file:
            file.write(".")
        if seen.stat().st_size == 10:
            try:
                note.symlink_to(seen)
            except FileExistsError:
                return block
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    x = cut(a, 4).map_blocks(dying_once, meta=a[:0, :0])
    assert_same(on(client, gd.gram(x)), a.T @ a)
    assert int(note.readlink().name) not in client.run(os.getpid).values()
    client.wait_for_workers(WORKERS, PATIENCE)
