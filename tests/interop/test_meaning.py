"""Operands with labels, units or arithmetic of their own."""

import pickle

import numpy as np
import pytest
from support.oracle import assert_same

import gemmsmith as gs

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")
u = pytest.importorskip("astropy.units")

X = np.array([[1.0, 2], [3, 4]])


def frame(index, columns):
    return pd.DataFrame(X, index=list(index), columns=list(columns))


def series(index):
    return pd.Series([10.0, 100], index=list(index))


class Mod5(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return (getattr(ufunc, method)(*map(np.asarray, inputs), **kwargs) % 5).view(Mod5)


class OverridesFunctions(np.ndarray):
    def __array_function__(self, *_):
        return NotImplemented


def test_labels_that_agree_run_on_the_kernels():
    a, b = frame("pq", "xy"), frame("xy", "uv")
    named = xr.DataArray(X, dims=("i", "j"), coords={"j": ["x", "y"]})
    calls = [
        (lambda: gs.matmul(a, b), X @ X),
        (lambda: gs.matmul(named, b), X @ X),
        (lambda: gs.matmul(named, named.T), X @ X.T),
        (lambda: gs.matmul(a, a, axes=[(0, 1), (1, 0), (0, 1)]), X @ X.T),
        (lambda: gs.matmul(gs.adjoint(a), gs.pack(a)), X.T @ X),
        (lambda: gs.subtract(a, series("xy")), X - [10, 100]),
        (lambda: gs.gemm(a, b, c=frame("pq", "uv"), bias=series("uv")), X @ X + X + [10, 100]),
        (lambda: gs.gram(a, weights=series("pq"), c=frame("xy", "xy")), X.T * [10, 100] @ X + X),
    ]
    for call, wanted in calls:
        with gs.Context() as context:
            result = call()
        assert type(result) is np.ndarray and context.cache_info().misses == 1
        assert_same(result, wanted)


def test_labels_that_disagree_give_numpys_values():
    a = frame("pq", "xy")
    assert_same(gs.matmul(a, frame("yx", "uv")), X @ X[::-1])
    assert_same(gs.matmul(a, series("yx")), X @ [100, 10])
    assert gs.matmul(series("xy"), series("yx")) == 2000
    assert_same(gs.subtract(a, frame("qp", "xy")), X - X[::-1])
    assert_same(gs.add(series("xy"), series("yz")), [np.nan, 110, np.nan])
    mixed = a.assign(x=pd.array([1, None], "Int64"), y=[True, False])
    assert_same(gs.matmul(mixed, frame("yx", "uv")), [[4, 6], [np.nan, np.nan]])
    out = np.empty((2, 2), "f")
    assert gs.matmul(a, frame("yx", "uv"), out=out, dtype="f") is out
    assert_same(out, (X @ X[::-1]).astype("f"))
    with pytest.raises(ValueError, match="not aligned"):
        gs.matmul(a, a)

    x = xr.DataArray(X, dims=("i", "j"))
    assert_same(gs.add(x, x.T), 2 * X)
    assert_same(gs.add(x.variable, x.variable[:, 0]), X + X[:, :1])
    assert_same(gs.add(x.assign_coords(i=[0, 1]), x.assign_coords(i=[1, 0])), X + X[::-1])


def test_elsewhere_labels_that_disagree_are_refused():
    a, b, wrong = frame("pq", "xy"), frame("xy", "uv"), frame("yx", "uv")
    for call in (
        lambda: gs.gemm(a, wrong),
        lambda: gs.gemm(a, X, c=frame("qp", "uv")),
        lambda: gs.gemm(X, b, bias=series("vu")),
        lambda: gs.gemm(X, X, c=b, bias=series("vu")),
        lambda: gs.gram(a, weights=series("qp")),
        lambda: gs.gram(a, c=frame("yx", "xy")),
        lambda: gs.geam(b, wrong),
        lambda: gs.matmul(a, gs.pack(wrong)),
        lambda: gs.matmul(gs.conj(a), pickle.loads(pickle.dumps(gs.pack(wrong)))),
        lambda: gs.add(gs.conj(a), pickle.loads(pickle.dumps(gs.conj(a).mT))),
        lambda: gs.plan(gs.matmul, a, wrong),
        lambda: gs.plan(gs.matmul, a, b)(a, wrong),
    ):
        with pytest.raises(ValueError, match=r"different labels.*np\.asarray"):
            call()


def test_own_arithmetic_is_left_to_numpy():
    assert gs.add([1.0] * u.km, [1.0] * u.m) == [1.001] * u.km
    assert gs.matmul(X * u.m, gs.pack(X)).unit == gs.matmul(gs.conj(X), X * u.m).unit == u.m
    assert_same(gs.matmul(X.view(Mod5), X), X @ X % 5)
    with pytest.raises(u.UnitsError):
        gs.subtract(X * u.m, X * u.s)
    out = X * u.m
    assert gs.add(X, X, out=out) is out and out.unit == u.one


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x * u.percent, lambda x: x.view(Mod5), lambda x: x.view(OverridesFunctions)],
)
def test_elsewhere_own_arithmetic_is_refused(wrap):
    x, number = wrap(X.copy()), wrap(np.array(50.0))
    for call in (
        *(lambda name=name: gs.gemm(X, X, **{name: x}) for name in ("c", "bias", "out")),
        lambda: gs.gemm(x, X),
        lambda: gs.gram(X, weights=wrap(X[0])),
        lambda: gs.geam(X, alpha=number),
        lambda: gs.geam(X, X, beta=number),
        lambda: gs.pack(x),
        lambda: gs.adjoint(x),
        lambda: gs.plan(gs.add, x, X),
        lambda: gs.plan(gs.geam, X, alpha=number),
        lambda: gs.plan(gs.geam, X)(X, alpha=number),
    ):
        with pytest.raises(TypeError, match=r"arithmetic of its own.*np\.asarray"):
            call()


def test_units_inside_xarray_count():
    with pytest.raises(TypeError, match="arithmetic of its own"):
        gs.geam(xr.DataArray(xr.Variable(("i", "j"), X * u.m, fastpath=True)))


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [
        ((([1, None], "Float64"), ([2, 3], "Float64")), [[1, 2], [np.nan, 3]]),
        ((([1.5, 2], "float64"), ([True, False], "bool")), [[1.5, 1], [2, 0]]),
        ((([1, None], "Int8"), ([True, None], "boolean")), [[1, 1], [np.nan, np.nan]]),
        ((([2**60 + 1, 2], "Int64"), ([3, 4], "int8")), [[2**60 + 1, 3], [2, 4]]),
        ((([1, None], "Float32"),), np.float32([[1], [np.nan]])),
    ],
)
def test_nullable_and_mixed_columns_are_numbers(columns, wanted):
    table = pd.DataFrame({i: pd.Series(x, dtype=dtype) for i, (x, dtype) in enumerate(columns)})
    assert_same(gs.geam(table), wanted)


def test_a_nullable_series_is_numbers():
    assert_same(gs.geam(pd.Series([True, None], dtype="boolean")), [1, np.nan])


def test_an_object_with_only_dlpack():
    class Capsule:
        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

    assert_same(gs.gemm(Capsule(), gs.pack(Capsule()), c=gs.adjoint(Capsule())), X @ X + X.T)


def test_stored_pickles_of_labelled_operands_load():
    frame = pytest.importorskip("pandas").DataFrame(np.eye(2), list("ab"), list("cd"))
    for operand in gs.pack(frame), gs.matrix_transpose(frame):
        today = pickle.dumps(operand, protocol=2)
        stored = today.replace(b"\nLabelledAxis\n", b"\nAxis\n")
        assert stored != today
        labels = [[list(x.labels) for x in y._axes] for y in (pickle.loads(stored), operand)]
        assert labels[0] == labels[1]
