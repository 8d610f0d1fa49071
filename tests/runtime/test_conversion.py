"""Numbers, lists, matrices and memory maps are made into arrays in C, by Python's rule."""

import itertools
import sys
import warnings

import numpy as np
import pytest
from support.operands import BFLOAT16, DTYPES, whole
from support.oracle import assert_same_bits
from support.processes import python_functions_run_by

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._api.plans.binding import bind
from gemmsmith._interop.operands import on_host

NUMBERS = [
    *(True, 2, -1, 300, 70_000, 2**24 + 1, 2**63, 2**64, 10**400),
    *(0.1, -0.0, 65519.0, 65520.0, 1e-300, 1e300, np.inf, np.nan, 1.5j, 1e300j),
    *(np.float64(0.1), np.int8(3), np.True_),
]
pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")


def outcome(call):
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        try:
            return call()
        except (TypeError, ValueError) as error:
            return error


def check_as_python_converts(function, *args, **kwargs):
    ours = outcome(lambda: function(*args, **kwargs))
    wanted = outcome(lambda: _runtime.run(on_host(bind(function, *args, **kwargs)), None))
    assert type(ours) is type(wanted)
    if isinstance(wanted, Exception):
        assert str(ours) == str(wanted)
    elif np.asarray(wanted).dtype.char in "gGO":
        np.testing.assert_array_equal(ours, wanted, strict=True)
    else:
        assert_same_bits(np.asarray(ours), np.asarray(wanted))


QUICK = [np.dtype(x) for x in ("float16", "uint8", ">f4")]
OTHERS = [x for x in (*DTYPES, np.dtype("g")) if x not in QUICK]


@pytest.mark.parametrize(
    "dtype", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in OTHERS)], ids=str
)
def test_a_number_is_promoted_as_python_would(dtype):
    x = whole(3, dtype)
    for number in NUMBERS:
        check_as_python_converts(gs.add, x, number)


def test_a_number_follows_the_widest_input_and_not_out():
    a, b = np.ones((2, 2), "int8"), np.ones((2, 2), "float32")
    assert gs.gemm(a, b, bias=300).tolist() == [[302, 302]] * 2
    assert gs.gemm(b, b, bias=0.5).dtype == np.float32
    check_as_python_converts(gs.gemm, a, b, bias=0.1)
    assert gs.add(b, 0.1, out=np.empty((2, 2)))[0, 0] == np.float32(1) + np.float32(0.1)
    assert gs.add(np.ones(2, BFLOAT16), 2).tolist() == [3, 3]


@pytest.mark.parametrize("function", [gs.add, gs.matmul])
def test_odd_operands_give_the_same_results_and_errors(function):
    odd = [2.0, 2**70, [1.0, 2.0], (1.0, 2.0), [[1], [2, 3]], ["a"], [], np.str_("a"), None]
    for a, b in itertools.product(odd, repeat=2):
        check_as_python_converts(function, a, b)


def test_a_cached_call_runs_no_python(tmp_path):
    x = np.arange(4.0).reshape(2, 2)
    mapped = np.memmap(tmp_path / "x", float, "w+", shape=(2, 2))
    mapped[:] = x
    calls = [
        (gs.add, (x, 2.0), {}, x + 2),
        (gs.subtract, (2, x), {}, 2 - x),
        (gs.geam, (gs.adjoint(x), np.float64(2)), {"beta": 3}, x.T + 6),
        (gs.matmul, (x.tolist(), np.matrix(x)), {}, x @ x),
        (gs.gemm, (mapped, gs.pack(x)), {"c": 1, "bias": (1.0, 2.0)}, x @ x + [2, 3]),
        (gs.gram, (np.matrix(x),), {"weights": [2.0, 2.0]}, 2 * x.T @ x),
        (gs.einsum, ("ij,j,", mapped, [1.0, 1.0], 2.0), {}, 2 * x.sum(1)),
        (gs.tensordot, (np.matrix(x), x.tolist(), 1), {}, x @ x),
        (gs.plan(gs.add, x, 2.0), (x, 5.0), {}, x + 5),
    ]
    for function, args, kwargs, wanted in calls:
        result = function(*args, **kwargs)
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, wanted, strict=True)
        for out in None, np.matrix(np.zeros_like(wanted)):
            if out is None or (wanted.ndim == 2 and function is not gs.tensordot):
                given = kwargs if out is None else {**kwargs, "out": out}
                assert function(*args, **given) is out or out is None
                assert not python_functions_run_by(function, *args, **given)
                assert out is None or (out == wanted).all()


def test_out_is_returned_and_nothing_is_kept():
    x, out = np.matrix(np.ones((2, 2))), np.matrix(np.zeros((2, 2)))
    before = sys.getrefcount(x), sys.getrefcount(out)
    assert gs.add(x, 1.0, out) is out
    assert gs.einsum("ij,jk", x, x, out=out) is out
    with pytest.raises(ValueError, match="do not broadcast"):
        gs.add(x, [1, 2, 3], out)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gs.add(x, 1.0, out)
