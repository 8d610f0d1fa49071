"""`+` and `-` under `gs.accelerate`: values, layout and warnings are exactly NumPy's."""

import operator
import signal

import numpy as np
import pytest
from support.accelerated import check, compare, takers
from support.marks import posix_only
from support.operands import noise, whole
from support.oracle import assert_same
from support.processes import isolated

import gemmsmith as gs

pytestmark = pytest.mark.usefixtures("own_context")

SUMS = {
    "a.T + b": lambda a, b: a.T + b,
    "b - a.T": lambda a, b: b - a.T,
    "+=": lambda a, b: operator.iadd(b.copy(), a.T),
    "out": lambda a, b: np.subtract(b, b[::-1], out=np.empty_like(a).T),
    "temporary": lambda a, b: a.T + b.copy(),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("dtype", ["float64", "int16"])
def test_a_crossed_sum_is_taken(name, dtype):
    check(SUMS[name], noise((205, 190), dtype), noise((190, 205), dtype))


def test_a_temporary_is_still_reused():
    a, addresses = whole((300, 300)), []

    def temporary():
        x = a.copy()
        addresses.append(x.ctypes.data)
        return x

    def is_reused():
        return (temporary() - a.T).ctypes.data == addresses[-1]

    check(is_reused)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a + a,
        lambda a: a.T + a.T,
        lambda a: a.T + a[0],
        lambda a: a.T + 1.0,
        lambda a: a[:9, :9].T + a[:9, :9],
        lambda a: a.T + a.astype("float32"),
        lambda a: a.T.astype("float16") + a.astype("float16"),
        lambda a: (a.T > 0) - (a > 0),
        lambda a: np.add(a.T, a, where=a > 0, out=np.zeros_like(a)),
        lambda a: np.add(a.T, a, order="F"),
        lambda a: np.add(a.T, a, out=np.broadcast_to(a, a.shape)),
        lambda a: np.add(a.T, a, a, a),
        lambda a: np.add.reduce(a.T),
        lambda a: a.T + a[1:],
        lambda a: a.T + a.view(np.matrix),
        lambda a: np.add((x := a.copy())[1:, 1:].T, x[:-1, :-1], out=x[:-1, :-1]),
    ],
)
def test_other_sums_stay_with_numpy(function):
    assert not any(compare(function, whole((60, 60))))


@pytest.mark.parametrize("side", [60, 1100])
def test_a_matrix_and_its_own_transpose(side):
    def symmetrised(a):
        a = a.copy()
        a += a.T
        return a

    assert compare(symmetrised, noise((side, side))) == [side > 1024]


def test_a_brief_sum_of_many_axes_is_planned_once_it_has_repeated():
    r = noise((10, 10, 38, 38))
    wanted = r - r.transpose(0, 1, 3, 2)
    with gs.accelerate(), takers() as taken:
        for _ in range(9):
            assert_same(r - r.transpose(0, 1, 3, 2), wanted)
    assert taken == [False] * 7 + [True] * 2


@pytest.mark.parametrize("name", ["a.T + b", "+="])
@pytest.mark.parametrize("side", [61, 1100])
@pytest.mark.parametrize("mode", ["warn", "raise", "ignore"])
@pytest.mark.parametrize("pair", [(1e308, 1e308), (np.inf, -np.inf), (np.inf, 1), (np.nan, 1)])
def test_floating_point_errors_are_numpys(name, side, mode, pair):
    a, b = np.ones((2, side, side))
    a[-1, -2], b[-2, -1] = pair  # in the last task, which a worker is likely to run
    with np.errstate(all=mode), gs.options(threads=2):
        compare(SUMS[name], a, b)


@posix_only
@pytest.mark.slow
@isolated
def test_a_handler_never_finds_a_sum_in_place_half_done():
    """Signals are looked for ten times a second, and fresh pages make this sum take longer."""
    a = np.zeros((12_000, 12_000))
    b = np.lib.stride_tricks.as_strided(np.ones(36_000), a.shape, (8, 16))
    corners = set()
    signal.signal(signal.SIGALRM, lambda *_: corners.add((a[0, 0], a[-1, -1])))
    with gs.accelerate(), gs.options(threads=1), takers() as taken:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        a += b
        signal.setitimer(signal.ITIMER_REAL, 0)
    assert taken == [True] and corners <= {(0, 0), (1, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("kernel", gs.kernels())
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_spare_lanes_raise_no_error(kernel, dtype):
    """Any two elements that do not belong together may overflow, and one result is infinite."""
    for shape in [(37, 43), (67, 21), (1031, 1021)]:
        b = (np.sign(noise(shape)) * np.finfo(dtype).max).astype(dtype)
        a = -b.T.copy()
        b[0, 0] = np.inf
        with gs.options(kernel=kernel):
            check(SUMS["+="], a, b)
