"""A first call imports modules on a thread of our own, which must never wait for ever."""

import os
import sys
import threading
import time
from importlib.machinery import ModuleSpec

import numpy as np
import pytest
from support.marks import linux_only
from support.processes import in_child, isolated, run_python

import gemmsmith as gs
from gemmsmith._core.imports import late_import


@linux_only
@isolated
def test_a_child_is_never_forked_in_mid_import():
    has_begun, is_forking = threading.Event(), threading.Event()

    class SlowImport:
        def find_spec(self, name, *_):
            return ModuleSpec(name, self) if name == "platformdirs" else None

        def create_module(self, _):
            return None

        def exec_module(self, module):
            has_begun.set()
            is_forking.wait()
            time.sleep(0.1)
            module.is_whole = True

    def look():
        assert sys.modules["platformdirs"].is_whole

    sys.modules.pop("platformdirs", None)
    sys.meta_path.insert(0, SlowImport())
    os.register_at_fork(before=is_forking.set)
    threading.Thread(target=late_import, args=["platformdirs"]).start()
    has_begun.wait()
    in_child(look)


@linux_only
def test_no_late_module_takes_a_lock_of_its_own_around_a_fork():
    """A fork that had been waiting for the import would release that lock without taking it."""
    code = """
import os
from gemmsmith._core.imports import LATE_MODULES, late_import
os.register_at_fork = lambda before=None, **_: before and print(before)
for name in LATE_MODULES:
    late_import(name)
"""
    assert run_python(code) == ""


@pytest.mark.parametrize("owner", ["numpy", "gemmsmith"])
@isolated
def test_an_import_hook_may_multiply(owner):
    """It holds Python's import lock, as does any module that it imports."""
    a, results = np.ones((50, 50)), []

    class Hook:
        def find_spec(self, name, *_):
            if name == "no_such_module":
                results.append(sys.modules[owner].matmul(a, a))

    sys.meta_path.insert(0, Hook())
    with gs.accelerate(), pytest.raises(ImportError):
        __import__("no_such_module")
    assert (results[0] == 50).all()


@pytest.mark.slow
@pytest.mark.parametrize("owner", ["numpy", "gemmsmith"])
@pytest.mark.parametrize("module", ["heapq", "llvmlite.binding", "gemmsmith._core.call"])
def test_a_signal_handler_may_multiply_while_a_module_that_we_need_is_imported(
    owner, module, tmp_path
):
    """Our own functions may find it unfinished, as any import on that thread would."""
    code = f"""
import contextlib, signal, sys, numpy, gemmsmith
a, products = numpy.ones((50, 50)), []
def multiply(*_):
    with contextlib.suppress(*[ImportError, AttributeError] * {owner == "gemmsmith"}):
        assert ({owner}.matmul(a, a) == 50).all()
    products.append(True)
def interrupt(frame, *_):
    if frame.f_globals.get("__name__") == {module!r}:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, multiply)
with gemmsmith.accelerate():
    sys.modules.pop({module!r}, None)
    sys.setprofile(interrupt)
    import {module}
print(len(products), gemmsmith.matmul(a, a)[0, 0])
"""
    assert run_python(code, GEMMSMITH_CACHE_DIR=tmp_path) == "1 50.0"
