"""Under `gs.accelerate`, a product's floating-point errors are those of NumPy on one thread."""

import operator

import numpy as np
import pytest
import threadpoolctl
from support.accelerated import outcome, takers
from support.marks import sweep
from support.operands import LAYOUTS, laid_out, noise
from support.oracle import assert_same
from support.seeds import generator, reseed

import gemmsmith as gs
from gemmsmith._accelerate import float_errors

pytestmark = pytest.mark.usefixtures("own_context")

# Each multiplies every row of a by some column of b, which are square.
HOOKS = {
    "@": operator.matmul,
    "@=": lambda a, b: operator.imatmul(a.copy(), b),
    "out": lambda a, b: np.matmul(a, b, out=np.empty_like(a).T),
    "stack": lambda a, b: np.matmul(a[None, None], np.stack([b] * 3), casting="safe"),
    "many axes": lambda a, b: a[(None,) * 62] @ b,
    "by a vector": lambda a, b: a @ b[:, -1],
    "of vectors": lambda a, b: a[-1] @ b[:, -1],
    "vecdot": lambda a, b: np.vecdot(a, b.T),
    "dot": np.dot,
    "dot into": lambda a, b: a.dot(b, np.empty_like(a)),
    "dot of three axes": lambda a, b: np.dot(a[-1], np.stack([b] * 2)),
    "inner": lambda a, b: np.inner(a, b.T),
    "vdot": lambda a, b: np.vdot(a, b.T.copy()),
    "tensordot": lambda a, b: np.tensordot(a, b, 1),
    "einsum": lambda a, b: np.einsum("ij,jk", a, b),
    "optimized einsum": lambda a, b: np.einsum("ij,jk->ki", a, b, optimize=True),
    **({"matvec": lambda a, b: np.matvec(a, b[:, -1])} if hasattr(np, "matvec") else {}),
    **({"vecmat": lambda a, b: np.vecmat(a[-1], b)} if hasattr(np, "vecmat") else {}),
}
ERRORS = ["overflow", "underflow", "zero by infinity", "opposite infinities", "signalling NaN"]


def factors(error, dtype="float64", side=31):
    """Only the last row of a meets the error, and only with the last column of b."""
    a, b = np.ones((2, side, side), dtype)
    limits = np.finfo(dtype)
    if error == "overflow":
        a[-1, 0] = b[0, -1] = 2 * np.sqrt(limits.max)
    elif error == "underflow":
        a[-1], b[:, -1] = np.sqrt(limits.tiny) / 3, np.sqrt(limits.tiny) / 1000
    elif error == "zero by infinity":
        a[-1, 0], b[0, -1] = np.inf, 0
    elif error == "opposite infinities":
        a[-1, :2], b[1, :-1] = (np.inf, -np.inf), -1
    else:
        a[-1, 0] = np.inf
        a.real.view(f"u{limits.bits // 8}")[-1, 0] += 1
    return a, b


def errors_of(function, *args):
    """What `np.errstate` hears of, and the result."""
    heard = []
    with np.errstate(all="call", call=lambda error, _: heard.append(error)):
        return heard, function(*args)


def assert_like_numpy(function, *args):
    with threadpoolctl.threadpool_limits(1):
        wanted, wanted_warnings = outcome(function, *args)
    with gs.accelerate(), gs.options(threads=2), takers() as taken:
        actual, actual_warnings = outcome(function, *args)
    assert actual_warnings == wanted_warnings
    assert all(taken)
    if isinstance(wanted, Exception) or isinstance(actual, Exception):
        assert repr(actual) == repr(wanted)
    else:
        assert taken
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(actual, wanted, rtol=1e-3)
    return wanted, wanted_warnings


def test_an_overflow_raises():
    a = np.full((4, 4), 1e200)
    with gs.accelerate(), np.errstate(over="raise"):
        for _ in range(3):
            with pytest.raises(FloatingPointError, match="overflow encountered in matmul"):
                a @ a


def test_the_default_warning_names_the_programs_line():
    a = np.full((4, 4), 1e200)
    with gs.accelerate(), pytest.warns(RuntimeWarning, match="overflow") as caught:
        assert_same(a @ a, np.full((4, 4), np.inf))
    assert [x.filename for x in caught] == [__file__]


@pytest.mark.parametrize("way", HOOKS)
@pytest.mark.parametrize("error", ERRORS)
def test_each_way_reports_each_error_as_numpy_does(way, error):
    a, b = factors(error)
    for mode in None, "raise", "warn", "ignore":
        with np.errstate(all=mode):
            assert_like_numpy(HOOKS[way], a, b)


@pytest.mark.parametrize("ignored", ["over", "under", "invalid"])
def test_each_setting_holds_for_its_own_error(ignored):
    a, b = (np.stack(x) for x in zip(*map(factors, ERRORS[:3]), strict=True))
    with np.errstate(**{"all": "warn", ignored: "ignore"}):
        _, warned = assert_like_numpy(operator.matmul, a, b)
    assert len(warned) == 2 and not any(ignored in text for _, text in warned)


def test_printing_logging_and_calling(capfd):
    class Log(list):
        write = list.append

    def report():
        log = Log()
        with np.errstate(over="log", invalid="print", call=log):
            a @ b
        return log, capfd.readouterr(), errors_of(np.matmul, a, b)[0]

    a, b = (np.stack(x) for x in zip(*map(factors, ERRORS[:3]), strict=True))
    wanted = report()
    assert wanted[0] and wanted[2] == ["overflow", "underflow", "invalid value"]
    assert gs.accelerate()(report)() == wanted


@sweep(
    "dtype, kernel",
    ["float16", "float32", "complex64", "complex128"],
    gs.kernels(),
    quick=[("float16", "generic"), ("float16", gs.kernels()[0]), ("complex64", gs.kernels()[0])],
)
def test_every_dtype_and_family(dtype, kernel):
    names = ["overflow", "underflow", "invalid value"]
    with gs.accelerate(), gs.options(kernel=kernel), takers() as taken:
        for error, name in zip(ERRORS, names, strict=False):
            assert errors_of(np.matmul, *factors(error, dtype))[0] == [name]
        assert errors_of(np.matmul, *np.ones((2, 31, 31), dtype))[0] == []
    assert all(taken)


@pytest.mark.parametrize("kernel", dict.fromkeys([gs.kernels()[0], "generic"]))
@pytest.mark.parametrize(
    ("terms", "scale", "errors"),
    [
        ((65504, 15), 1, []),
        ((65504, 16), 1, ["overflow"]),
        ((2**-10, 0), 2**-14, []),
        ((3 * 2**-11, 0), 2**-14, ["underflow"]),
    ],
)
def test_a_half_is_judged_as_it_is_rounded(kernel, terms, scale, errors):
    a, b = np.array([terms] * 2, np.float16), np.full((2, 2), scale, np.float16)
    wanted = errors_of(np.matmul, a, b)
    with gs.accelerate(), gs.options(kernel=kernel):
        actual = errors_of(np.matmul, a, b)
    assert actual[0] == wanted[0] == errors
    assert_same(actual[1], wanted[1])


@pytest.mark.parametrize("error", ERRORS[:3])
@pytest.mark.parametrize("way", ["@", "@=", "optimized einsum"])
def test_an_error_on_any_thread_counts(way, error):
    a, b = factors(error, side=700)
    with np.errstate(all="raise"):
        for _ in range(5):
            assert_like_numpy(HOOKS[way], a, b)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("corner", [1e300, np.inf, 1.0])
def test_a_contraction_that_is_planned_whole(optimize, corner):
    image, filters = np.ones((300, 300)), np.full((7, 7, 3), 1e10)
    image[-1, -1] = corner
    windows = np.lib.stride_tricks.sliding_window_view(image, (7, 7))
    assert_like_numpy(lambda: np.einsum("ijkl,klm->ijm", windows, filters, optimize=optimize))


@pytest.mark.parametrize("way", HOOKS)
@pytest.mark.parametrize("side", [3, 31, 130])
def test_padding_and_spare_lanes_raise_nothing(way, side):
    """An infinity meets their zeros, and a NaN that was given makes the result look the part."""
    a, b = np.ones((2, side, side))
    a[0, 0], a[-1, -1], b[-1, -1] = np.nan, np.inf, np.inf
    with np.errstate(all="ignore"):
        wanted = HOOKS[way](a, b)
    with gs.accelerate(), takers() as taken, np.errstate(all="warn"):
        actual, warned = outcome(HOOKS[way], a, b)
    assert_same(actual, wanted)
    assert not warned or (side == 3 and not any(taken))  # a BLAS's own padding may raise


def test_a_flag_from_before_the_call_is_not_reported():
    a, b = np.full((4, 4), np.inf), np.full((4, 4), 1e308)
    with gs.accelerate(), np.errstate(all="raise"):
        a[0, 1] = 1e308
        assert float(len(a)) * 1e308 == np.inf  # Python leaves the flag raised
        assert_same(a[:, :1] @ b[:1], np.full((4, 4), np.inf))


def test_no_flag_is_left_for_an_enclosing_ufunc_to_find():
    a, b = np.full((3, 3), np.inf), np.ones((3, 3))
    with gs.accelerate(), np.errstate(all="raise"):
        assert np.vectorize(lambda _: np.einsum("ij,jk", a, b)[0, 0])([1, 2]).min() == np.inf


def test_gemmsmiths_own_functions_stay_silent():
    a, b = factors("overflow")
    with gs.accelerate(), np.errstate(all="raise"):
        results = gs.matmul(a, b), gs.einsum("ij,jk", a, b), gs.add(a * 1e153, a.T * 1e153)
    assert results[0][-1, -1] == results[1][-1, -1] == np.inf


@pytest.mark.parametrize("count", [20, pytest.param(300, marks=pytest.mark.slow)])
def test_a_product_without_errors_is_never_judged(count, monkeypatch):
    """Terms are near one, but factors that do not belong together would overflow or underflow."""
    asked = []
    monkeypatch.setattr(float_errors.np, "geterr", lambda: asked.append(1) or np.ones(0)[0])
    for seed in range(count):
        reseed(seed)
        random = generator()
        m, n, k = (int(2 ** random.uniform(0, 8.5)) for _ in range(3))
        stack = [(), (), (3,)][random.integers(3)]
        scales = 10 ** random.uniform(-250, 250, k)
        a, b = noise((*stack, m, k)) * scales, noise((*stack, k, n)) / scales[:, None]
        a, b = (laid_out(x, LAYOUTS[random.integers(len(LAYOUTS))]) for x in (a, b))
        with gs.accelerate():
            a @ b
    assert not asked


@pytest.mark.parametrize("function", [np.dot, np.inner, np.ndarray.dot])
@pytest.mark.parametrize("shapes", [((1, 1), (1, 1)), ((1,), (1,)), ((5, 1), (1, 1))], ids=str)
@pytest.mark.parametrize("values", [(0, np.inf), (np.inf, 0), (np.nan, 0)], ids=str)
def test_one_element_scales_as_in_numpy(function, shapes, values):
    a, b = map(np.full, shapes, values, [float] * 2)
    wanted = outcome(function, a, b)
    with gs.accelerate():
        actual = outcome(function, a, b)
    assert_same(actual[0], wanted[0])
    assert actual[1] == wanted[1]


@pytest.mark.parametrize("scales", [(1e-200, 1e200, 1e200), (1e250, 1e-200, 1e-200)], ids=str)
def test_the_order_of_a_chains_pairs_loses_nothing(scales):
    """The last two are multiplied first, and leave float64's range. NumPy goes left to right."""
    a, b, v = map(np.full, [(200, 200), (200, 200), 200], scales)
    wanted = np.einsum("ij,jk,k", a, b, v)
    assert np.isfinite(wanted).all() and wanted.all()
    with gs.accelerate():
        np.testing.assert_allclose(np.einsum("ij,jk,k", a, b, v), wanted, rtol=1e-12)
