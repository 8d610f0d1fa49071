"""Small stacks, interrupted compiles, no executable memory, no home, flushing and bound threads."""

import ctypes
import ctypes.util
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support.marks import linux_only
from support.processes import isolated, run_python

import gemmsmith as gs
from gemmsmith._tools.cli import main


def call(function, *args, **variables):
    name = function.__name__
    return run_python(f"from {__name__} import {name}; {name}(*{args!r})", **variables)


def every_kind_of_call():
    errors = []
    small, large, many_axes = np.ones((4, 4)), np.ones((300, 300)), np.ones((1,) * 29 + (2, 3, 3))
    with gs.accelerate():  # first, as NumPy's own frames leave the least room
        assert (np.matmul(large[:40], large, casting="safe") == 300).all()
    for a in small, large, many_axes:
        n, out = a.shape[-1], a.copy()
        assert (gs.matmul(a, a + 1) == 2 * n).all()
        assert (gs.matmul(out, out.view(np.recarray), out=out) == n).all()
        with gs.accelerate():
            assert (a @ (a + 1) == 2 * n).all()
            # NumPy keeps the small ones, and OpenBLAS's AVX2 kernel alone overflows this stack.
            assert (np.matmul(a.astype(int), a.astype(int) + 1, casting="safe") == 2 * n).all()
    with gs.accelerate(), np.errstate(all="call", call=lambda *error: errors.append(error)):
        huge = large * 1e200
        assert np.isinf(huge @ huge).all() and np.isinf(np.vecdot(huge, huge)).all()
        assert np.isinf(np.matmul(huge, huge, casting="safe")).all() and len(errors) == 3
        assert (np.einsum("ij,jk,k", large, large, large[0]) == 300**2).all()
        assert (np.tensordot(large.astype(int), large.astype(int), ([0], [1])) == 300).all()
    assert (gs.add(small.tolist(), small) == 2).all()
    assert (gs.matmul(large, gs.pack(large)) == 300).all()
    assert (gs.einsum("...ij,...jk,kl", many_axes, many_axes, np.ones((3, 3))) == 9).all()
    assert gs.einsum(",".join("i" * 100), *[small[0]] * 100, optimize=False) == 4
    assert gs.einsum("i,i,i", *[small[0].astype(np.longdouble)] * 3) == 4
    assert (
        gs.einsum("ij,jk,ki", large, large.tolist(), large, out=large.copy()[0, 0, ...]) == 300**3
    )
    assert (gs.einsum("ij,jk", out := small.copy(), small, out=out) == 4).all()
    assert (gs.einsum("ii->i", small) == 1).all() and gs.tensordot(small, small) == 16
    assert str(gs.plan(gs.einsum, "ij,jk,kl", small, small, small))
    plan = gs.plan(gs.gram, large)
    assert str(plan) and (plan(large) == 300).all()


def on_a_small_stack():
    pythons_least = 52 << 10 if sys.version_info >= (3, 14) else 32 << 10
    threading.stack_size(max(pythons_least, os.sysconf("SC_THREAD_STACK_MIN")))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(every_kind_of_call).result()


@pytest.mark.slow
def test_a_32_kib_stack_with_a_cold_cache_and_a_warm_one(tmp_path):
    for _ in range(2):
        call(on_a_small_stack, GEMMSMITH_CACHE_DIR=tmp_path)


def interrupt_whenever_llvm_is_called():
    from llvmlite.binding import ffi

    def interrupt(_signal, frame):
        places.update(x.f_globals["__name__"].split(".")[0] for x, _ in traceback.walk_stack(frame))
        raise KeyboardInterrupt

    def send():
        if pending:
            os.kill(os.getpid(), pending.pop())

    places, a = set(), np.ones((4, 4))
    signal.signal(signal.SIGINT, interrupt)
    ffi.register_lock_callback(lambda: None, send)
    for dtype in np.float32, np.float64:
        pending = [signal.SIGINT]
        with pytest.raises(KeyboardInterrupt):
            gs.add(a.astype(dtype), a.astype(dtype))
        assert (gs.add(a.astype(dtype), a.astype(dtype)) == 2).all()
    assert __name__ in places and "llvmlite" not in places


def test_ctrl_c_never_lands_inside_llvmlite(tmp_path):
    call(interrupt_whenever_llvm_is_called, GEMMSMITH_CACHE_DIR=tmp_path)


def test_a_first_call_in_an_exit_handler():
    code = "import atexit, gemmsmith as gs; atexit.register(lambda: print(gs.add([1.], [2.])))"
    assert run_python(code) == "[3.]"


def forbid_executable_memory(is_late):
    if is_late:
        gs.add([1.0], [1.0])
    pr_set_mdwe, refuse_exec_gain = 65, 1
    if ctypes.CDLL(None).prctl(pr_set_mdwe, *map(ctypes.c_ulong, (refuse_exec_gain, 0, 0, 0))):
        return print("unsupported")
    a = np.ones((40, 40))
    for _ in range(2):
        with pytest.raises(PermissionError, match="may not make memory executable"):
            gs.matmul(a, a + 1)
        with gs.accelerate():
            assert (a @ (a + 1) == 80).all()


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("is_late", [False, True])
def test_forbidden_executable_memory(is_late):
    if call(forbid_executable_memory, is_late) == "unsupported":
        pytest.skip("needs Linux 6.3")


@isolated
def test_an_llvmlite_that_lacks_something():
    import llvmlite.binding

    del llvmlite.binding.parse_assembly
    os.environ["GEMMSMITH_CACHE_DIR"] = os.devnull  # so that it must compile
    with pytest.raises(ImportError, match=r"llvmlite 0\..* lacks parse_assembly"):
        gs.add([1.0], [1.0])


def without_a_home(folder):
    os.chdir(folder)
    with mock.patch("pwd.getpwuid", side_effect=KeyError):
        a = np.ones((300, 300))
        assert (gs.matmul(a, a + 1) == 600).all()
        assert main(["info"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("cache", [None, "~/kernels"])
def test_no_home_and_no_passwd_entry(tmp_path, cache):
    unset = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"])
    output = call(without_a_home, str(tmp_path), GEMMSMITH_CACHE_DIR=cache, **unset)
    assert output.count("none (there is no home folder") == 2
    assert not list(tmp_path.iterdir())


@pytest.fixture
def flushing():
    """As torch.set_flush_denormal(True) does."""
    if (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        pytest.skip("sets x86's MXCSR")
    libm, environment = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
    libm.fegetenv(environment)
    libm.fesetenv((ctypes.c_uint32 * 8)(*environment[:7], environment[7] | 0x8040))
    assert np.float32(1e-30) * np.float32(1e-10) == 0
    yield
    libm.fesetenv(environment)


@pytest.mark.parametrize("kernel", gs.kernels())
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_convert_as_in_numpy_when_subnormals_are_flushed(flushing, kernel, half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"), gs.options(kernel=kernel):
        x = every[np.isfinite(every)]
        assert gs.add(x, x).tobytes() == (x + x).tobytes()
        wide = x.astype(np.float64) * 0.75
        assert gs.geam(wide, out=np.empty_like(x)).tobytes() == wide.astype(half).tobytes()


def bind_with_openmp(cpus, library, is_first):
    """Runs before gemmsmith is imported, so it cannot be called through this module."""
    load = f"import ctypes; ctypes.CDLL({library!r})"
    return run_python(
        f"import os; os.sched_setaffinity(0, {cpus})\n{load if is_first else ''}\n"
        f"import gemmsmith\n{load}\n"
        f"from {__name__} import report_workers; report_workers()",
        OMP_PROC_BIND="close",
        OMP_NUM_THREADS=None,
        GEMMSMITH_NUM_THREADS=None,
    )


def report_workers():
    a, before = np.ones((400, 400)), set(Path("/proc/self/task").iterdir())
    with gs.options(threads=2):
        gs.matmul(a, a + 1)
    while len(new := set(Path("/proc/self/task").iterdir()) - before) > 1:
        time.sleep(0.01)  # the compiler's thread is listed for a moment after it has ended
    worker = int(new.pop().name)
    print(gs.num_threads(), len(os.sched_getaffinity(0)), sorted(os.sched_getaffinity(worker)))


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_openmps_binding_is_seen_through_and_taskset_is_not(count, is_first):
    from gemmsmith._cpu.machine.hardware import usable_cores

    library, cpus = ctypes.util.find_library("gomp"), sorted(os.sched_getaffinity(0))[-count:]
    if not library or usable_cores() < 2:
        pytest.skip("needs libgomp and two cores")
    assert bind_with_openmp(cpus, library, is_first) == f"{count} 1 {cpus}"
