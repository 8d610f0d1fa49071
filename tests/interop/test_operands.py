"""What may stand for an array: other containers, and lazy Views."""

import operator
import pickle

import numpy as np
import pytest
from support.operands import whole
from support.oracle import assert_same

import gemmsmith as gs


def test_lists_tuples_and_buffers():
    assert_same(gs.matmul([[1, 2], [3, 4]], (5, 6)), [17, 39])
    assert_same(gs.gemm(memoryview(np.eye(2)), [[1.0], [2]], c=10), [[11.0], [12]])


def test_memory_maps(tmp_path):
    a = whole((9, 9))
    np.save(tmp_path / "a.npy", a)
    out = np.memmap(tmp_path / "out", a.dtype, "w+", shape=a.shape)
    assert gs.matmul(np.load(tmp_path / "a.npy", "r"), a, out=out) is out
    assert_same(np.fromfile(tmp_path / "out").reshape(a.shape), a @ a)


def test_a_data_frame_gives_an_array():
    frame = pytest.importorskip("pandas").DataFrame({"x": [1, 2], "y": [0.5, 4]})
    result = gs.matmul(frame, np.eye(2))
    assert type(result) is np.ndarray
    assert_same(result, [[1, 0.5], [2, 4]])


@pytest.mark.parametrize(
    ("module", "maker", "message"),
    [
        ("numpy.ma", "masked_array", r"masked.*filled"),
        ("scipy.sparse", "csr_array", r"sparse.*toarray"),
        ("scipy.sparse", "csr_matrix", r"sparse.*toarray"),
        ("dask.array", "from_array", r"Dask.*compute"),
    ],
)
def test_what_would_lose_its_meaning_is_refused_with_the_way_out(module, maker, message):
    eye = np.eye(3)
    x = getattr(pytest.importorskip(module), maker)(eye)
    for call in (
        lambda: gs.matmul(x, eye),
        lambda: gs.add(eye, x),
        lambda: gs.gemm(eye, eye, c=x),
        lambda: gs.adjoint(x),
        lambda: gs.pack(x),
    ):
        with pytest.raises(TypeError, match=message):
            call()


def test_a_view_is_lazy():
    a = whole((2, 3, 4), complex)
    views = gs.matrix_transpose(a), gs.conj(a), gs.adjoint(a)
    a *= 2j
    for view, wanted in zip(views, (a.mT, a.conj(), a.conj().mT), strict=True):
        assert isinstance(view, gs.View)
        assert (view.shape, view.dtype) == (wanted.shape, wanted.dtype)
        assert_same(view, wanted)
        assert_same(view.mT, wanted.mT)
        assert_same(view.mH, wanted.conj().mT)
        assert_same(pickle.loads(pickle.dumps(view)), wanted)
    assert np.shares_memory(gs.adjoint(gs.conj(a)), a)


@pytest.mark.parametrize("name", ["add", "sub", "matmul"])
def test_operators_run_here_from_either_side_and_in_place(name):
    apply, update = getattr(operator, name), getattr(operator, f"i{name}")
    x, y = whole((5, 5), complex), whole((5, 5), complex)
    view, plain = gs.conj(y), y.conj()
    cases = [(view, x, apply(plain, x)), (x, view, apply(x, plain))]
    with gs.Context() as context:
        for left, right, wanted in cases:
            result = apply(left, right)
            assert type(result) is np.ndarray
            assert_same(result, wanted)
        assert update(x, view) is x
    assert_same(x, wanted)
    assert context.cache_info().misses == 3


def test_any_other_ufunc_sees_an_ordinary_array():
    a = whole((3, 4), complex)
    assert_same(np.multiply(gs.adjoint(a), 1j), a.conj().T * 1j)
    assert_same(np.add.reduce(gs.adjoint(a)), a.conj().sum(1))
    assert_same(np.add(gs.conj(a), a, dtype="F"), (2 * a.real).astype("F"))


def test_a_view_is_never_written():
    a = whole((3, 3))
    with pytest.raises(TypeError, match="cannot be `out`"):
        np.add(a, a, out=gs.conj(a))


def test_a_vector_has_no_transpose():
    with pytest.raises(ValueError, match=r"\(3,\)"):
        gs.adjoint(np.ones(3))
