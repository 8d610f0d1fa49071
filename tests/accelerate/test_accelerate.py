"""`gs.accelerate`: NumPy's own `@` must behave as before, whoever computes it."""

import operator
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.accelerated import check, takers
from support.marks import posix_only
from support.operands import BFLOAT16, DTYPES, LAYOUTS, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits
from support.processes import in_child, isolated, run_python

import gemmsmith as gs
from gemmsmith._accelerate import planning, policy, switch
from gemmsmith._api.cpu_programs import request_for
from gemmsmith._api.plans.binding import bind
from gemmsmith._core.call import Call
from gemmsmith._core.lowering import lower
from gemmsmith._cpu.planning import saved
from gemmsmith._tools.report.recording import recording
from gemmsmith._tools.report.tallies import tallies_of


def through_loop(a, b):
    """Any keyword sends a call through NumPy's set-up, to the inner loop."""
    return np.matmul(a, b, casting="same_kind")


pytestmark = pytest.mark.usefixtures("own_context")
both_depths = pytest.mark.parametrize("multiply", [operator.matmul, through_loop])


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


@posix_only
def test_it_reaches_other_threads_and_forked_children():
    def child():
        assert is_accelerated()

    with gs.accelerate(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(is_accelerated).result()
        in_child(child)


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
    a, b = noise((200, 90)), noise((200, 100))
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
    [((300, 300), (300, 300)), ((600, 600), (600,)), ((20_000,),) * 2, ((101, 128, 128), (128,))],
    ids=str,
)
def test_large_dense_products_are_taken(multiply, a, b):
    check(multiply, whole(a), whole(b))


def test_an_empty_product_is_left():
    check(operator.matmul, whole((4, 0)), whole((0, 4)), is_ours=False)


@pytest.mark.parametrize("multiply", [operator.matmul, np.dot, np.vdot, np.inner, np.vecdot])
def test_a_long_float32_sum_keeps_growing(multiply):
    ones = np.broadcast_to(np.float32(1), 2**25)
    with gs.accelerate():
        assert multiply(ones, ones) == 2**25


@pytest.fixture
def _on_apples_blas(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(policy, "blas_name", lambda: "accelerate")
        switch._prepare.cache_clear()
        yield
    switch._prepare.cache_clear()


@pytest.mark.usefixtures("_on_apples_blas")
@pytest.mark.parametrize("side", [32, 300])
def test_dense_floats_are_left_to_a_blas_that_should_win(side):
    narrow, bulky = whole((31, side)), whole((side, side))
    integers = bulky.astype("int32")
    with gs.accelerate(), takers() as taken:
        for _ in range(3):
            narrow @ bulky, bulky[::-1] @ bulky.copy(), integers @ integers, np.dot(bulky, bulky)
    assert taken == [True, True, True, False] * 3


def test_the_generic_kernels_leave_large_dense_floats():
    with gs.options(kernel="generic"):
        check(operator.matmul, whole((128, 128)), whole((128, 128)), is_ours=False)


def test_a_way_that_is_built_otherwise_is_skipped_with_one_warning():
    run_python(
        "import numpy as np, pytest, gemmsmith as gs\n"
        "from support.accelerated import check, compare\n"
        "np.vecdot, np.add, np.vdot = np.multiply, lambda x, y: x + y, None\n"
        "np.inner = type('Inner', (), {'_implementation': len})\n"
        "with pytest.warns(RuntimeWarning, match='reach vecdot, add, inner, vdot in') as caught:\n"
        "    with gs.accelerate(), gs.accelerate(): pass\n"
        "assert len(caught) == 1\n"
        "a = np.ones((40, 40))\n"
        "check(np.dot, a, a)\n"
        "assert compare(np.multiply, a, a) == compare(len, a) == []"
    )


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
    monkeypatch.setattr(planning, "reason_to_leave", lambda *_: 1 / 0)
    a = np.full((40, 40), 60_000, np.float16)
    with gs.accelerate(), pytest.warns(RuntimeWarning, match="overflow"):
        multiply(a, a)
    planner_errors.clear()


@both_depths
def test_numpy_runs_what_cannot_be_planned(multiply, monkeypatch, planner_errors):
    def fail(*_):
        assert 1e308 * float(1 + len(_)) == np.inf  # leaves the overflow flag set
        raise OSError("no compiler")

    monkeypatch.setattr(planning, "reason_to_leave", fail)
    with warnings.catch_warnings(action="error"):
        check(multiply, whole((40, 40)), whole((40, 40)), is_ours=False)
    assert {str(x.exc_info[1]) for x in planner_errors} == {"no compiler"}
    planner_errors.clear()


@both_depths
def test_ctrl_c_gets_through_planning(multiply, monkeypatch):
    def interrupted(call):
        signal.raise_signal(signal.SIGINT)
        return original(call)

    original = planning.reason_to_leave
    a = whole((2, 1, 30, 31))  # a stack that NumPy runs as several loops
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, gs.accelerate(), pytest.raises(KeyboardInterrupt):
            patch.setattr(planning, "reason_to_leave", interrupted)
            multiply(a, whole((3, 31, 32)))
    finally:
        signal.signal(signal.SIGINT, before)
    check(multiply, a, whole((3, 31, 32)))


@posix_only
@isolated
def test_ctrl_c_ends_a_long_product():
    a = np.broadcast_to(1.0, (64, 2**34))  # hours of work
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for multiply in (operator.matmul, through_loop):
        gs.plan(gs.matmul, a, a.T)  # compiles, so that the signal finds the product running
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with gs.accelerate(), pytest.raises(KeyboardInterrupt):
            multiply(a, a.T)


def test_tuning_reaches_a_shape_already_planned(monkeypatch):
    a, b = noise((3000, 4)).T, noise((3000, 4))
    with gs.accelerate():
        default = a @ b
        call = Call.of(bind(gs.matmul, a, b))
        key = saved.problem_key(lower(call), request_for(call, False))
        monkeypatch.setattr(saved, "choices", {key: saved.Choice("blocked", "as given")}.copy)
        gs.current_context().cache_clear()  # as gs.tune does
        tuned = gs.matmul(a, b)
        assert tuned.tobytes() != default.tobytes()
        assert_same_bits(a @ b, tuned)


def test_the_recording_names_what_ran_and_where():
    a = whole((3000, 4))
    with gs.accelerate(), recording() as recorder:
        line = sys._getframe().f_lineno
        a.T @ a, a.T @ a, whole((60, 62))[::2, ::2].dot(whole((31, 32)))
        np.cov(a.T), np.dot([1.0], [2.0])
    algorithm = gs.plan(gs.matmul, a.T, a).algorithm
    rows = {
        (x.site.line - line, x.site.entry, str(x.shape), x.algorithm, x.calls, x.reason)
        for x in tallies_of(recorder)
        if x.site.file == __file__
    }
    assert rows == {
        (1, "matmul", "float64 gram 3000x4 N", algorithm, 2, None),
        (1, "ndarray.dot", "float64 30x31 @ 31x32 NN", "small", 1, None),
        (2, "cov", "float64 gram 3000x4 N", algorithm, 1, None),
        (2, "dot", "None", "numpy", 1, "not plain arrays of a supported dtype"),
    }


def test_ipython_loads_and_unloads_it(tmp_path):
    pytest.importorskip("IPython")
    run_python(
        "from IPython import InteractiveShell\n"
        "from test_accelerate import is_accelerated\n"
        "shell, states = InteractiveShell(), []\n"
        "for magic in 'load_ext', 'reload_ext', 'unload_ext':\n"
        "    shell.run_line_magic(magic, 'gemmsmith')\n"
        "    states.append(is_accelerated())\n"
        "assert states == [True, True, False], states",
        IPYTHONDIR=tmp_path,
    )
