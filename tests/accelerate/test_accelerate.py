"""`gs.accelerate`: NumPy's own `@` must behave as before, whoever computes it."""

import contextlib
import operator
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.operands import BFLOAT16, DTYPES, LAYOUTS, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits
from support.processes import in_child, isolated, run_python

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._accelerate import gain, planning
from gemmsmith._api.plans.binding import bind
from gemmsmith._core.call import Call
from gemmsmith._core.lowering import lower
from gemmsmith._core.settings import current_settings
from gemmsmith._cpu.machine.families import runnable_families
from gemmsmith._cpu.planning import saved
from gemmsmith._tools.recording import Recording


def through_loop(a, b):
    """Any keyword sends a call through NumPy's set-up, to the inner loop."""
    return np.matmul(a, b, casting="same_kind")


both_depths = pytest.mark.parametrize("multiply", [operator.matmul, through_loop])


@pytest.fixture(autouse=True)
def _nothing_planned(monkeypatch):
    monkeypatch.setattr(gain, "_brief_shapes", set())
    planning._planned.cache_clear()
    with gs.Context():
        yield


@contextlib.contextmanager
def takers():
    """Yields a list that gets, for each product, whether gemmsmith ran it."""
    taken = []
    before = _runtime.swap_recorder(lambda _call, _seconds, was_ours: taken.append(was_ours))
    try:
        yield taken
    finally:
        _runtime.swap_recorder(before)


def check(function, *args, is_ours=True):
    wanted = function(*args)
    with gs.accelerate(), takers() as taken:
        actual = function(*args)
    assert set(taken) == {is_ours}
    assert type(actual) is type(wanted)
    assert_same(actual, wanted)
    assert actual.dtype.char == wanted.dtype.char
    if actual.size:
        assert actual.squeeze().strides == wanted.squeeze().strides


def is_accelerated():
    a = np.ones((40, 40))
    with takers() as taken:
        a @ a, through_loop(a, a)
    assert taken in ([], [True, True])
    return bool(taken)


def test_blocks_nest_and_the_last_restores_numpy():
    assert not is_accelerated()
    with gs.accelerate():
        with pytest.raises(KeyError), gs.accelerate():
            raise KeyError
        assert is_accelerated()
    assert not is_accelerated()


def test_blocks_may_end_in_any_order():
    first, second = gs.accelerate(), gs.accelerate()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert is_accelerated()
    second.__exit__(None, None, None)
    assert not is_accelerated()


def test_it_decorates_a_function():
    decorated = gs.accelerate()(is_accelerated)
    assert [decorated(), decorated(), is_accelerated()] == [True, True, False]


def test_it_reaches_other_threads_and_forked_children():
    def child():
        assert is_accelerated()

    with gs.accelerate(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(is_accelerated).result()
        in_child(child)


def test_it_does_not_reach_dot():
    a = whole((40, 40))
    with gs.accelerate(), takers() as taken:
        np.dot(a, a), a.dot(a), np.tensordot(a, a, 1), np.cov(a)
    assert taken == []


def test_switching_is_safe_while_other_threads_multiply():
    a, b = whole((40, 40)), whole((40, 40))
    wanted, is_done = a @ b, threading.Event()

    def keep_multiplying(multiply):
        while not is_done.is_set():
            assert_same(multiply(a, b), wanted)

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(keep_multiplying, x) for x in (operator.matmul, through_loop)]
        for _ in range(100):
            with gs.accelerate():
                is_done.wait(1e-3)
            is_done.wait(1e-4)
        is_done.set()
        for run in runs:
            run.result()


@both_depths
def test_the_bits_are_gemmsmiths(multiply):
    a, b = noise((3000, 4)), noise((3000, 4))
    with gs.accelerate():
        actual = multiply(a.T, b)
    assert_same_bits(actual, gs.matmul(a.T, b))


@both_depths
@pytest.mark.parametrize("dtype", [*(x for x in DTYPES if x != BFLOAT16), *"qQ"], ids=str)
def test_every_dtype(multiply, dtype):
    check(multiply, whole((30, 31), dtype), whole((31, 32), dtype))


@both_depths
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(multiply, layout):
    check(multiply, laid_out(whole((30, 31)), layout), laid_out(whole((31, 32)), layout))


@both_depths
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3000, 6), (6,)),
        ((3000,), (3000, 6)),
        ((1000, 3, 3), (1000, 3, 3)),
        ((3, 3), (1000, 3, 3)),
        ((2, 1, 30, 31), (3, 31, 32)),
    ],
    ids=str,
)
def test_vectors_and_stacks(multiply, a, b):
    check(multiply, whole(a), whole(b))


def test_a_dot_gives_a_scalar():
    check(operator.matmul, whole(50), whole(50))


@both_depths
def test_mixed_dtypes(multiply):
    check(multiply, whole((30, 31), "int32"), whole((31, 32), "float32"))


def test_a_stack_in_another_order_keeps_numpys_layout():
    a = whole((3, 2, 30, 30)).swapaxes(0, 1)
    check(operator.matmul, a, a)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.matmul(a, b, out=poison((40, 40)).T),
        lambda a, b: np.matmul(a, b, poison((40, 40), "float32")),
        lambda a, b: np.matmul(a, b, dtype="float32"),
        lambda a, b: np.matmul(a, b, axes=[(1, 0), (0, 1), (0, 1)]),
        lambda a, b: np.matmul(x := a.copy(), x, out=x),
        lambda a, b: np.matmul(x := a.copy(), b, out=x[::-1]),
        lambda a, b: operator.imatmul(a.copy(), b),
        lambda a, b: a.view(np.matrix) @ b,
        lambda a, b: a.tolist() @ b,
        lambda a, b: np.linalg.matrix_power(a, 3),
    ],
)
def test_numpys_keywords_overlap_and_subclasses(function):
    check(function, whole((40, 40)), whole((40, 40)))


def test_overrides_still_get_the_call():
    class Overriding(np.ndarray):
        def __array_ufunc__(self, ufunc, *_, **__):
            return ufunc.__name__

    a = whole((40, 40))
    with gs.accelerate():
        assert a @ a.view(Overriding) == "matmul"


@both_depths
@pytest.mark.parametrize("dtype", [object, np.longdouble, BFLOAT16], ids=str)
def test_other_dtypes_give_numpys_result(multiply, dtype):
    a = whole((30, 30), "int64").astype(dtype)
    wanted = multiply(a, a)
    with gs.accelerate():
        assert_same(multiply(a, a), wanted)


@both_depths
@pytest.mark.parametrize(
    ("a", "b"),
    [((128, 128), (128, 128)), ((600, 600), (600,)), ((20_000,), (20_000,)), ((4, 0), (0, 4))],
    ids=str,
)
def test_what_blas_does_well_is_left_to_it(multiply, a, b):
    check(multiply, whole(a), whole(b), is_ours=False)


def test_a_plan_shared_by_sizes_does_not_take_what_blas_does_well():
    narrow, bulky = whole((100, 128)), whole((128, 128))
    with gs.accelerate(), takers() as taken:
        for _ in range(50):  # past the point at which each shape gets its own plan
            narrow @ bulky, bulky[::-1] @ bulky.copy(), bulky @ bulky.copy()
    assert taken == [True, True, False] * 50


@both_depths
@pytest.mark.parametrize(
    ("a", "b"),
    [((3, 4), (5, 6)), ((2, 3, 3), (4, 3, 3)), ((), (3,)), ((300, 2), ()), ((300,), (301,))],
    ids=str,
)
def test_errors_are_numpys(multiply, a, b):
    with pytest.raises(ValueError) as wanted:
        multiply(np.ones(a), np.ones(b))
    with gs.accelerate(), pytest.raises(ValueError) as actual:
        multiply(np.ones(a), np.ones(b))
    assert str(actual.value) == str(wanted.value)


@both_depths
def test_spare_lanes_raise_no_floating_point_error(multiply):
    a, b = np.full((30, 31), np.inf), np.ones((31, 33))
    with gs.accelerate(), np.errstate(all="raise"), takers() as taken:
        assert_same(multiply(a, b), np.full((30, 33), np.inf))
    assert taken == [True]


@both_depths
def test_products_left_to_numpy_still_warn(multiply, monkeypatch, planner_errors):
    monkeypatch.setattr(planning, "candidates_for", lambda *_: 1 / 0)
    a = np.full((40, 40), 60_000, np.float16)
    with gs.accelerate(), pytest.warns(RuntimeWarning, match="overflow"):
        multiply(a, a)
    planner_errors.clear()


@both_depths
def test_numpy_runs_what_cannot_be_planned(multiply, monkeypatch, planner_errors):
    def fail(*_):
        assert 1e308 * float(len(_)) == np.inf  # leaves the overflow flag set
        raise OSError("no compiler")

    monkeypatch.setattr(planning, "candidates_for", fail)
    with warnings.catch_warnings(action="error"):
        check(multiply, whole((40, 40)), whole((40, 40)), is_ours=False)
    assert {str(x.exc_info[1]) for x in planner_errors} == {"no compiler"}
    planner_errors.clear()


def time_out(*_):
    raise TimeoutError


@both_depths
@pytest.mark.parametrize(
    ("handler", "error"),
    [(signal.default_int_handler, KeyboardInterrupt), (time_out, TimeoutError)],
)
def test_a_signal_gets_through_planning(multiply, handler, error, monkeypatch):
    a = whole((2, 1, 30, 31))  # a stack that NumPy runs as several loops
    before = signal.signal(signal.SIGINT, handler)
    try:
        with monkeypatch.context() as patch, gs.accelerate(), pytest.raises(error):
            patch.setattr(planning, "candidates_for", lambda *_: signal.raise_signal(signal.SIGINT))
            multiply(a, whole((3, 31, 32)))
    finally:
        signal.signal(signal.SIGINT, before)
    check(multiply, a, whole((3, 31, 32)))


@isolated
def test_ctrl_c_ends_a_long_product():
    a = np.broadcast_to(1.0, (64, 2**34))  # hours of work
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for multiply in (operator.matmul, through_loop):
        gs.plan(gs.matmul, a, a.T)  # compiles, so that the signal finds the product running
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with gs.accelerate(), pytest.raises(KeyboardInterrupt):
            multiply(a, a.T)


def test_ever_new_brief_shapes_stop_being_planned(monkeypatch):
    monkeypatch.setattr(gain, "_MOST_BRIEF_SHAPES", 3)
    stacks = [whole((count, 2, 3, 3)) for count in range(500, 505)]
    long, small = whole((200_000, 3, 3)), whole((30, 31))
    with gs.Context(cache_size=2), gs.accelerate(), takers() as taken:
        for a in [*stacks, long, small] * 2:
            a @ a.mT.copy()
    # Each shape keeps its way, and so its bits, though the cache holds too few to remember it.
    assert taken == [True, True, True, False, False, True, True] * 2
    assert planning._planned.cache_info().misses == 4


def test_tuning_reaches_a_shape_already_planned(monkeypatch):
    a, b = noise((3000, 4)).T, noise((3000, 4))
    default = gs.matmul(a, b)
    with gs.accelerate():
        assert_same_bits(a @ b, default)
        problem = lower(Call.of(bind(gs.matmul, a, b)))
        key = saved.problem_key(problem, runnable_families()[current_settings().kernel])
        monkeypatch.setattr(saved, "_choices", {key: saved.Choice("blocked", "as given")})
        gs.current_context().cache_clear()  # as gs.tune does
        tuned = gs.matmul(a, b)
        assert tuned.tobytes() != default.tobytes()
        assert_same_bits(a @ b, tuned)


def test_the_recording_names_what_ran():
    a, recording = whole((3000, 4)), Recording()
    before = _runtime.swap_recorder(recording)
    with gs.accelerate():
        a.T @ a, a.T @ a, whole((60, 62))[::2, ::2] @ whole((31, 32))
    _runtime.swap_recorder(before)
    assert {(str(x.shape), x.layout, x.algorithm, x.calls) for x in recording.products()} == {
        ("float64 gram 3000x4 N", "TN", gs.plan(gs.matmul, a.T, a).algorithm, 2),
        ("float64 30x31 @ 31x32 NN", "SN", "small", 1),
    }


@pytest.mark.slow
def test_numpys_own_matmul_tests_pass():
    folder = Path(np.__file__).parent / "_core" / "tests"
    files = [str(folder / name) for name in ("test_multiarray.py", "test_ufunc.py")]
    words = ["-q", "-c", "/dev/null", "-p", "no:cacheprovider", "-k", "matmul", *files]
    output = run_python(
        "import gemmsmith as gs, pytest\n"
        f"with gs.accelerate(): status = pytest.main({words!r})\n"
        "print(gs.current_context().cache_info().misses)\n"
        "raise SystemExit(status)"
    )
    assert int(output.split()[-1]) > 100  # their products came our way
