"""The program's finalizers never run on a thread of gemmsmith's, for which their caller waits."""

import gc
import operator
import os
import threading
import warnings

import numpy as np
import pytest
from support.marks import linux_only
from support.processes import isolated

import gemmsmith as gs
from gemmsmith._accelerate import planning
from gemmsmith._core.stack import on_own_thread

pytestmark = pytest.mark.usefixtures("own_context")


def make_garbage():
    """Enough to set off a collection."""
    return [[] for _ in range(20 * gc.get_threshold()[0])]


def test_a_finalizer_runs_on_the_programs_thread(monkeypatch):
    threads = []

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            threads.append(threading.get_ident())

    def reason_to_leave(call, original=planning.reason_to_leave):
        Cycle()
        make_garbage()
        return original(call)

    monkeypatch.setattr(planning, "reason_to_leave", reason_to_leave)
    with gs.accelerate():
        np.ones((60, 60)) @ np.ones((60, 60))
    gc.collect()
    assert set(threads) == {threading.get_ident()}


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_is_left_as_it_was_found(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        assert not on_own_thread(gc.isenabled)()
        with pytest.raises(ZeroDivisionError):
            on_own_thread(operator.truediv)(1, 0)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@linux_only
@isolated
def test_the_collector_waits_for_every_thread_but_not_in_a_forked_child():
    meeting = threading.Barrier(2)
    other = threading.Thread(target=on_own_thread(lambda: (meeting.wait(), meeting.wait())))
    other.start()
    meeting.wait()
    on_own_thread(make_garbage)()
    is_enabled_meanwhile = gc.isenabled()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if not (child := os.fork()):
            os._exit(not gc.isenabled())
    meeting.wait()
    other.join()
    assert not is_enabled_meanwhile and gc.isenabled()
    assert os.waitpid(child, 0)[1] == 0
