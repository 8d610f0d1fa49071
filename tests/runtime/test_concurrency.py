"""Promise 6: threads, forks, signals and exit."""

import contextlib
import ctypes
import ctypes.util
import os
import platform
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.marks import linux_only, posix_only, sweep
from support.operands import noise, whole
from support.oracle import assert_same, assert_same_bits
from support.processes import (
    PATIENCE,
    finish,
    in_child,
    isolated,
    load_the_compiler,
    memory,
    start_python,
)
from support.products import check_a_threaded_product, endless_operands, factors
from support.threads import our_workers, status_of, thread_ids, wait_until_asleep

import gemmsmith as gs
from gemmsmith import _runtime

if sys.platform != "win32":
    import resource


@contextlib.contextmanager
def repeated_on_another_thread(work):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


@isolated
def test_python_runs_during_a_product():
    a, b = np.ones((1000, 1000)), np.ones((1000, 1000))
    out, plan = np.zeros((1000, 1000)), gs.plan(gs.matmul, a, b)
    sys.setswitchinterval(PATIENCE)  # from here on, only a released GIL lets this thread run
    calls = []
    caller = threading.Thread(target=lambda: calls.extend(plan(a, b, out) for _ in range(20)))
    caller.start()
    assert len(calls) < 20
    caller.join()
    assert len(calls) == 20


@pytest.mark.parametrize("rounds", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_16_threads_share_a_small_cache_that_is_being_cleared(rounds):
    context = gs.Context(cache_size=4)
    cases = [factors(kind) for kind in ("tiny", "small", "large", "long_sum", "stack", "tall")]
    cases = [(a, b, a @ b) for a, b in cases]
    shared_plan = gs.plan(gs.matmul, *cases[1][:2])

    def work(number):
        with context, gs.options(threads=1 + number % 3):
            for turn in range(rounds):
                a, b, product = cases[(number + turn) % len(cases)]
                assert_same(gs.matmul(number * a, b), number * product)
                assert_same(gs.add(product.T, number), product.T + number)
                assert_same(shared_plan(number * cases[1][0], cases[1][1]), number * cases[1][2])

    def clear():
        context.cache_clear()
        time.sleep(0.001)

    with repeated_on_another_thread(clear), ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(1, 17)))
    assert context.cache_info().currsize <= 4


@posix_only
@isolated
def test_child_and_grandchild_multiply_after_a_fork():
    def twice():
        check_a_threaded_product()
        in_child(check_a_threaded_product)

    check_a_threaded_product()
    in_child(twice)
    check_a_threaded_product()


@posix_only
@isolated
def test_forks_in_mid_product():
    check_a_threaded_product()
    with repeated_on_another_thread(check_a_threaded_product):
        for _ in range(15):
            in_child(check_a_threaded_product)


@pytest.mark.slow
@posix_only
@isolated
def test_forks_in_mid_compile():
    def compile_for(dtypes):
        for dtype in dtypes:
            a, b = factors("small", dtype)
            assert_same(gs.matmul(a, b), np.einsum("mk,kn", a, b))

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        os.environ["GEMMSMITH_CACHE_DIR"] = folder
        compiling = pool.submit(compile_for, "fFDehi")
        forks = 0
        while not compiling.done():
            in_child(lambda: compile_for("d"))
            forks += 1
        compiling.result()
    assert forks > 0


@linux_only
@isolated
def test_workers_start_when_needed_and_sleep_when_idle():
    before = thread_ids()
    with gs.options(threads=1):
        gs.matmul(*factors("large"))
    with gs.options(threads=3):
        gs.matmul(*factors("tiny"))
    assert thread_ids() == before

    check_a_threaded_product()
    workers = thread_ids() - before
    assert len(workers) == 2
    wait_until_asleep(workers)


@linux_only
@isolated
def test_the_caller_does_the_work_if_no_thread_can_start():
    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60))  # which cannot be mapped
    assert libc.pthread_setattr_default_np(attributes) == 0
    before = thread_ids()
    check_a_threaded_product()
    assert thread_ids() <= before


@posix_only
@isolated
def test_workers_round_as_the_caller_does():
    a, b = noise((500, 500)), noise((500, 500))
    with gs.options(threads=4):
        nearest = gs.matmul(a, b)
        upward = 0x800 if platform.machine() == "x86_64" else 0x400000
        ctypes.CDLL(ctypes.util.find_library("m") or "libm.so.6").fesetround(upward)
        shared = gs.matmul(a, b)
    with gs.options(threads=1):
        assert_same_bits(shared, gs.matmul(a, b))
    assert (shared != nearest).any()


def endless_calls():
    a, b = endless_operands()
    long, many = np.broadcast_to(1.0, 10**14), np.broadcast_to(1.0, (10**4, 200, 10**6))
    yield gs.matmul, a, b
    yield gs.gram, b
    yield gs.matmul, long, long
    yield gs.matmul, many, many[0, :3].T
    yield gs.einsum, "ijk,ijk->j", many, many
    rows = np.broadcast_to(1.0, (10**12, 4))
    yield gs.einsum, "ni,nj,nk->ijk", rows, rows, rows  # a slice at a time


@posix_only
@sweep("threads", [1, 3], quick=[3])
@isolated
def test_ctrl_c_ends_a_long_call(threads):
    # Each call would take many minutes. The signal comes once it has run for a while.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    for function, *args in endless_calls():
        with gs.options(threads=threads):
            plan = gs.plan(function, *args)
            signal.setitimer(signal.ITIMER_PROF, 0.1)
            limit = int(time.process_time()) + 30  # the kernel ends a call that runs on
            resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
            with pytest.raises(KeyboardInterrupt):
                plan(*args)
    check_a_threaded_product()


@posix_only
def test_ctrl_c_from_a_terminal():
    process = start_python(
        f"import signal, {__name__} as x\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "plan = x.gs.plan(x.gs.matmul, *x.endless_operands())\n"
        "try: print(flush=True); plan(*x.endless_operands())\n"
        "except KeyboardInterrupt: print('interrupted')"
    )
    process.stdout.readline()
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "interrupted"


@posix_only
@isolated
def test_a_signal_handler_may_multiply_in_the_middle_of_a_product():
    def handler(*_):
        check_a_threaded_product()
        raise TimeoutError

    plan = gs.plan(gs.matmul, *endless_operands())
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with gs.options(threads=2), pytest.raises(TimeoutError):
        plan(*endless_operands())


@sweep("work", ["product", "calls", "compiles"], quick=["product"])
@isolated
def test_exit_with_work_in_flight(work):
    started = threading.Event()

    def run():
        a, b = endless_operands() if work == "product" else factors("large")
        with gs.options(threads=3):
            plan = gs.plan(gs.matmul, a, b)
            started.set()
            for size in range(2, 10**6):
                plan(a, b) if work != "compiles" else gs.plan(gs.matmul, *[whole((size, size))] * 2)

    threading.Thread(target=run, daemon=True).start()
    assert started.wait(PATIENCE)
    time.sleep(0.1)


@linux_only
@isolated
def test_a_cap_on_address_space_raises_memory_error():
    a, b, out = np.ones((600, 600)), np.ones((600, 600)), np.zeros((600, 600))
    plan = gs.plan(gs.matmul, a, b, out=out)
    outer = gs.plan(gs.matmul, column := np.ones((10_000, 1)), column.T)
    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + (1 << 20), resource.RLIM_INFINITY))
    with pytest.raises(MemoryError):
        outer(column, column.T)
    with pytest.raises(MemoryError, match="scratch"):
        plan(a, b, out=out)
    assert not out.any()
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert (plan(a, b, out=out) == 600).all()


@linux_only
@sweep(
    ("spare_mib", "has_llvm"),
    [0, 2, 8, 32, 40, 128, 140],
    [False, True],
    quick=[(0, True), (8, False)],
)
@isolated
def test_a_cap_on_address_space_during_a_compile(spare_mib, has_llvm):
    a, b = factors("large", "complex64")
    wanted = np.einsum("mk,kn", a, b)
    if has_llvm:
        load_the_compiler()
    # The compiler's thread left a stack and a heap for the next. This one takes only the heap.
    threading.stack_size(256 << 10)
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GEMMSMITH_CACHE_DIR"] = folder
        cap = memory("VmSize") + (spare_mib << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
        with contextlib.suppress(MemoryError):
            gs.matmul(a, b)
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert_same(gs.matmul(a, b), wanted)


@pytest.mark.slow
@linux_only
@isolated
def test_every_sleeper_is_woken_and_only_those_that_a_job_asks_for():
    def times_asleep():
        return [int(status_of(worker, "voluntary_ctxt_switches")) for worker in workers]

    _runtime.set_team_surveyor(list)  # no other library's threads take seats
    a = np.ones((2000, 2000), np.float32)
    with gs.options(threads=30):
        gs.matmul(a, a)
    workers = our_workers()
    assert len(workers) == 29
    for threads in 30, 7:
        wait_until_asleep(workers)
        counts, deadline = times_asleep(), time.monotonic() + 60
        while any(map(int.__eq__, times_asleep()[: threads - 1], counts)):
            assert time.monotonic() < deadline, "a worker is never woken"
            with gs.options(threads=threads):
                assert (gs.matmul(a, a) == 2000).all()
            wait_until_asleep(workers)
        assert sum(map(int.__eq__, times_asleep(), counts)) == 30 - threads
