"""An exception that is raised into a thread reaches the program, whatever gemmsmith is doing."""

import contextvars
import ctypes
import functools
import gc
import itertools
import operator
import signal
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from support.accelerated import check, takers
from support.marks import linux_only
from support.operands import whole
from support.processes import isolated

import gemmsmith as gs
from gemmsmith._accelerate import planning
from gemmsmith._core.dtypes import promote
from gemmsmith._core.settings import Scope, current_settings

pytestmark = pytest.mark.usefixtures("own_context")

# Each has a call, and a function that is called in planning it.
CALLS = {
    "entry": (operator.matmul, planning, "reason_to_leave"),
    "loop": (functools.partial(np.matmul, casting="safe"), planning, "reason_to_leave"),
    "sum": (lambda a, b: a.T + b, planning, "reason_to_leave"),
    "contraction": (lambda a, b: np.einsum("ij,jk,kl", a, b, a), planning, "planned"),
}
KINDS = [TimeoutError, OSError, ValueError, TypeError, MemoryError, RecursionError, SystemExit]


def throw(kind, *_):
    raise kind


def by_signal(kind):
    signal.signal(signal.SIGINT, functools.partial(throw, kind))
    return lambda: signal.raise_signal(signal.SIGINT)


def by_thread(kind):
    target = ctypes.c_ulong(threading.get_ident())
    return lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(kind))


@pytest.fixture(autouse=True)
def _handler_put_back():
    before = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def _no_collection():
    """Python itself drops what is raised in a finalizer, which could run at any line."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("sender", [by_signal, by_thread])
@pytest.mark.parametrize("planning_fails", [False, True])
def test_it_gets_through_planning(name, sender, planning_fails, monkeypatch, planner_errors):
    (call, module, function), a = CALLS[name], whole((60, 60))
    original = getattr(module, function)

    def interrupted(*args, **kwargs):
        send()
        return throw(kind) if planning_fails else original(*args, **kwargs)

    for kind in KINDS[: len(KINDS) - planning_fails]:
        send = sender(kind)
        with monkeypatch.context() as patch, gs.Context(), gs.accelerate(), pytest.raises(kind):
            patch.setattr(module, function, interrupted)
            call(a, a)
    planner_errors.clear()
    check(call, a, a)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_a_failure_of_our_own_is_left_to_numpy(name, kind, monkeypatch, planner_errors):
    call, module, function = CALLS[name]
    monkeypatch.setattr(module, function, lambda *_, **__: throw(kind))
    check(call, whole((60, 60)), whole((60, 60)), is_ours=False)
    assert {x.exc_info[0] for x in planner_errors} == {kind}
    planner_errors.clear()


def survives(work, kind, line):
    """Raises at that line of all the Python that runs on this thread, as a handler could.

    Asserts that the exception comes out. Returns False if there are fewer lines.
    """
    lines = iter(range(line, -1, -1))
    error, place = kind(), None

    def trace(frame, event, _):
        nonlocal place
        if event == "line" and next(lines) == 0:
            place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            raise error  # which also ends the tracing
        return trace

    sys.settrace(trace)
    try:
        work()
    except kind as caught:
        assert caught is error, place
        return True
    finally:
        sys.settrace(None)
    assert not place, f"swallowed at {place}"
    return False


def check_every_line(work, kind):
    lines = 0
    while survives(work, kind, lines):
        lines += 1
    assert lines > 3


@pytest.mark.parametrize("name", CALLS)
def test_no_line_of_an_accelerated_call_swallows_it(name):
    def work():
        clear()
        CALLS[name][0](a, a)

    a, clear = whole((60, 60)), gs.current_context()._cache.clear
    with gs.accelerate():
        work()
        for kind in TimeoutError, TypeError:
            check_every_line(work, kind)


@linux_only
@isolated
def test_no_line_that_reads_a_file_swallows_it():
    """gemmsmith's own functions do these on the caller's thread."""
    from gemmsmith._core.tuning_file import is_usable
    from gemmsmith._cpu.machine import hardware, teams

    for work in teams.survey, hardware.cpu_name, hardware.caches.__wrapped__, is_usable:
        work()
        check_every_line(work, TimeoutError)


@pytest.mark.parametrize("kind", [ValueError, RecursionError])
def test_no_line_that_plans_an_einsum_changes_it(kind):
    a = whole((5, 5))
    gs.einsum("ij,jk,kl", a, a, a)
    for line in range(0, 1000, 13):
        gs.current_context().cache_clear()
        assert survives(lambda: gs.einsum("ij,jk,kl", a, a, a), kind, line)


def is_interrupted(work, calls):
    """Raises as that built-in call returns, which is where Python runs a signal handler."""
    left = iter(range(calls, -1, -1))

    def profile(_, event, function):
        if event == "c_return" and function is not sys.setprofile and next(left, None) == 0:
            raise ValueError("timeout")

    try:
        sys.setprofile(profile)
        work()
    except ValueError as caught:
        assert caught.args == ("timeout",)
        return True
    finally:
        sys.setprofile(None)
    assert next(left, None) is not None, "swallowed"
    return False


@pytest.mark.parametrize(
    "make", [functools.partial(gs.options, accuracy="normwise"), gs.Context, gs.accelerate]
)
def test_a_block_that_is_interrupted_as_it_opens_leaves_nothing_in_force(make):
    def work():
        with make():
            sys.setprofile(None)

    work()
    before, a = current_settings(), whole((4, 4))
    for calls in itertools.count():
        if not is_interrupted(work, calls):
            break
        with takers() as taken:
            a @ a
        assert current_settings() is before and not taken, calls
    assert calls > 1


def test_no_line_that_closes_a_block_swallows_it():
    def close():
        scope = Scope.inside(current_settings(), threads=1)
        scope.open()
        scope.close()

    check_every_line(lambda: contextvars.Context().run(close), ValueError)


@pytest.mark.parametrize("other", ["float32", "uint16"])
def test_no_line_that_promotes_dtypes_swallows_it(other):
    dtypes = np.dtype(ml_dtypes.bfloat16), np.dtype(other)
    lines = 0
    while survives(lambda: promote(*dtypes), TypeError, lines):
        lines += 1
    assert lines and promote(*dtypes) == np.float32
