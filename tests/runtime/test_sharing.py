"""Borrowing the threads of OpenBLAS and of OpenMP. Deadlines only turn a hang into a failure."""

import ctypes
import ctypes.util
import math
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from support.marks import linux_only
from support.operands import noise
from support.oracle import assert_same_bits
from support.processes import PATIENCE, in_child, isolated, run_python
from support.products import check_a_threaded_product, endless_operands
from support.threads import our_workers, status_of, thread_ids, wait_until_asleep

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._cpu.machine import symbols, teams
from gemmsmith._cpu.machine.hardware import usable_cores

pytestmark = linux_only
Region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@pytest.fixture(autouse=True)
def _both_libraries(monkeypatch):
    if not ctypes.util.find_library("gomp"):
        pytest.skip("needs libgomp")
    loaded = threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers
    numpys = [x for x in loaded if "numpy" in x.filepath and x.threading_layer == "pthreads"]
    if not numpys:
        pytest.skip("needs a NumPy whose OpenBLAS has threads of its own")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    for name in "OMP_NUM_THREADS", "GEMMSMITH_NUM_THREADS", "GEMMSMITH_BORROW_THREADS":
        monkeypatch.delenv(name, raising=False)


class OpenMP:
    """A copy of libgomp of its own, such as a wheel brings, loaded after gemmsmith."""

    def __init__(self, size=3):
        ctypes.CDLL(ctypes.util.find_library("gomp"))
        loaded = threadpoolctl.ThreadpoolController().select(prefix="libgomp").lib_controllers
        original = next(x.filepath for x in loaded if os.path.exists(x.filepath))
        self._folder = tempfile.TemporaryDirectory()
        self.library = ctypes.CDLL(shutil.copy(original, f"{self._folder.name}/libgomp-copy.so"))
        self.library.omp_set_num_threads(size)

    def work(self, then=lambda: None):
        """Returns its helpers."""
        ids = set()
        region = Region(lambda _: (ids.add(threading.get_native_id()), then()))
        self.library.GOMP_parallel(region, None, 0, 0)
        return ids - {threading.get_native_id()}


class OpenBLAS:
    def __init__(self, size=3):
        before = thread_ids()
        self.control = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
        self.control.limit(limits=size)
        self._helpers = thread_ids() - before

    def work(self):
        a = np.full((200, 200), 1 / 3)
        assert np.allclose(np.dot(a, a), 200 / 9)
        return self._helpers


LIBRARIES = {"OpenMP": OpenMP, "OpenBLAS": OpenBLAS}
each_library = pytest.mark.parametrize("name", LIBRARIES)


def until(condition):
    deadline = time.monotonic() + PATIENCE / 4
    while not (outcome := condition()):
        assert time.monotonic() < deadline
    return outcome


def team_of(library):
    def look():
        helpers = library.work()
        teams.survey()
        return next((team for team, found in teams._helpers.items() if found == helpers), None)

    return until(look)


def was_borrowed(call=check_a_threaded_product):
    before = _runtime.count_borrowed_jobs()
    call()
    return _runtime.count_borrowed_jobs() > before


def always_borrow(library):
    """Watching the caller itself, the runtime finds the team spinning on any machine."""
    found = [team_of(library)._replace(watched=os.getpid(), spin=0)]
    _runtime.set_team_surveyor(lambda: found)
    until(was_borrowed)


def product_on(threads, a, b):
    with gs.options(threads=threads):
        return gs.matmul(a, b)


@each_library
@isolated
def test_a_team_gives_the_same_bits_and_is_left_as_it_was(name):
    library = LIBRARIES[name]()
    always_borrow(library)
    helpers, libm = library.work(), ctypes.CDLL(None)
    a, b = noise((500, 500)), noise((500, 500))
    nearest, theirs = product_on(1, a, b), np.dot(a, b)
    libm.fesetround(0x800 if os.uname().machine == "x86_64" else 0x400000)  # upward
    upward = product_on(1, a, b)
    assert (upward != nearest).any()
    for threads in 2, 3, 5:  # fewer than the team has, as many, and more
        until(lambda n=threads: was_borrowed(lambda: assert_same_bits(product_on(n, a, b), upward)))
    libm.fesetround(0)
    assert_same_bits(np.dot(a, b), theirs)
    assert library.work() == helpers <= thread_ids()
    if name == "OpenMP":
        modes = []
        library.work(lambda: modes.append(libm.fegetround()))
        assert modes == [0, 0, 0]


@pytest.mark.slow
@each_library
@isolated
def test_an_overflow_on_a_borrowed_thread_is_reported(name):
    def overflow(row):
        a = np.ones((500, 500))
        a[row] = 1e307
        with gs.accelerate(), np.errstate(over="raise"), pytest.raises(FloatingPointError):
            a @ np.ones((500, 500))

    always_borrow(LIBRARIES[name]())
    with gs.options(threads=3):
        for row in range(0, 500, 25):
            until(lambda row=row: was_borrowed(lambda: overflow(row)))


@pytest.mark.slow
@each_library
@isolated
def test_our_workers_sleep_while_a_team_works(name):
    def times_woken():
        return [status_of(worker, "voluntary_ctxt_switches") for worker in workers]

    always_borrow(LIBRARIES[name]())
    workers = our_workers()
    wait_until_asleep(workers)
    before = times_woken()
    assert was_borrowed() and len(workers) == 2
    wait_until_asleep(workers)
    assert times_woken() == before


def report_whether_a_spinning_team_is_borrowed(tries):
    library = OpenMP(size=2)
    print(any(library.work() and was_borrowed() for _ in range(tries)))


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("switch", "tries"), [(None, 20_000), pytest.param("0", 30, marks=pytest.mark.slow)]
)
def test_a_spinning_team_is_borrowed_unless_that_is_switched_off(switch, tries):
    code = f"import {__name__} as x; x.report_whether_a_spinning_team_is_borrowed({tries})"
    said = run_python(code, OMP_WAIT_POLICY="active", GEMMSMITH_BORROW_THREADS=switch)
    assert said == str(switch is None)


@pytest.mark.slow
@isolated
def test_borrowing_does_not_keep_a_team_awake():
    library = OpenBLAS(size=2)
    found = iter([[team_of(library)]])
    _runtime.set_team_surveyor(lambda: next(found, None))
    (helper,) = library.work()
    until(lambda: check_a_threaded_product() or status_of(helper, "State") == "S")


@pytest.mark.slow
@isolated
def test_each_copy_of_libgomp_is_a_team_and_an_unused_one_gets_no_threads():
    used, unused = [OpenMP(), OpenMP(size=2)], OpenMP()
    found = [team_of(library) for library in used]
    assert [team.size for team in found] == [3, 2] and found[0].entry != found[1].entry
    team_of(OpenBLAS())  # for which every libgomp is asked first
    in_child(unused.work)  # would hang, had it been left with a team


@pytest.mark.slow
@isolated
def test_a_team_that_changes_size_is_found_again():
    library = OpenMP()
    for size in 3, 5, 2:
        library.library.omp_set_num_threads(size)
        assert team_of(library).size == size
        assert len(teams._helpers) == 1


@pytest.mark.slow
@isolated
def test_a_limit_on_openblas_holds_for_borrowing_too():
    library = OpenBLAS()
    always_borrow(library)
    with library.control.limit(limits=1):
        assert not was_borrowed()


@pytest.mark.slow
@isolated
def test_a_forked_child_never_asks_for_openmps_threads():
    def child():
        _runtime.set_team_surveyor(teams.survey)
        team_of(OpenBLAS(size=2))
        check_a_threaded_product()
        assert not any(team.is_openmp for team in teams._helpers)

    always_borrow(OpenMP())
    in_child(child)


@pytest.mark.parametrize("flags", [0, 0x400000])
@isolated
def test_nor_does_one_whose_kernel_keeps_no_mark_of_a_fork(flags):
    """gVisor reports flags of zero. The child would wait for ever for its parent's threads."""

    def child():
        team_of(OpenBLAS(size=2))  # for which every libgomp is asked first
        assert not any(team.is_openmp for team in teams._helpers)

    status = teams._status
    OpenMP().work()
    teams._status = lambda thread: status(thread)._replace(flags=flags)
    in_child(child)


@pytest.mark.slow
@each_library
@isolated
def test_ctrl_c_and_a_handler_that_uses_the_team(name):
    def handler(*_):
        library.work()
        check_a_threaded_product()
        raise KeyboardInterrupt

    def interrupted():
        signal.setitimer(signal.ITIMER_PROF, 0.05)
        with gs.options(threads=3), pytest.raises(KeyboardInterrupt):
            plan(*endless_operands())

    with gs.options(threads=3):
        plan = gs.plan(gs.matmul, *endless_operands())
    always_borrow(library := LIBRARIES[name]())
    signal.signal(signal.SIGPROF, handler)
    until(lambda: was_borrowed(interrupted))


@pytest.mark.slow
@isolated
def test_a_product_inside_an_openmp_region():
    always_borrow(library := OpenMP())
    finished = []
    library.work(lambda: finished.append(check_a_threaded_product()))
    assert len(finished) == 3


@pytest.mark.slow
@each_library
@isolated
def test_another_thread_forks_while_a_team_is_borrowed(name):
    def fork_then_interrupt():
        try:
            time.sleep(0.3)
            in_child(check_a_threaded_product)
        finally:
            os.kill(os.getpid(), signal.SIGUSR1)

    def forked_during_a_borrowed_product():
        before = math.inf
        with pytest.raises(KeyboardInterrupt):
            pool.submit(fork_then_interrupt).add_done_callback(forks.put)
            until(was_borrowed)  # once the other thread counts as idle
            before = _runtime.count_borrowed_jobs()
            plan(*endless_operands())
        forks.get().result()
        return _runtime.count_borrowed_jobs() > before

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    always_borrow(library := LIBRARIES[name]())
    with ThreadPoolExecutor(1) as pool, gs.options(threads=3):
        plan, forks = gs.plan(gs.matmul, *endless_operands()), queue.SimpleQueue()
        until(forked_during_a_borrowed_product)
    library.work()


@pytest.mark.slow
@isolated
def test_a_team_that_spun_under_a_limit_of_one_thread_is_found_later():
    def seen_under_the_limit():
        helpers = library.work()
        with library.control.limit(limits=1):
            teams.survey()
        return helpers & teams._unclaimed.threads

    library = OpenBLAS(size=2)
    until(seen_under_the_limit)
    assert team_of(library).size == 2


@pytest.mark.slow
@isolated
def test_other_callers_do_not_borrow_and_may_use_the_team_meanwhile():
    always_borrow(library := OpenBLAS())
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(was_borrowed).result()
        busy = pool.submit(lambda: [library.work() for _ in range(20)])
        while not busy.done():
            check_a_threaded_product()
        busy.result()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("state", ["whole", "stripped", "replaced"])
def test_a_hidden_symbol_is_found_only_where_it_is_certain(tmp_path, state):
    path = str(tmp_path.resolve() / "library.so")

    def build(padding):
        source = f"{padding} static int hidden = 7; int *shown(void) {{ return &hidden; }}"
        flags = [
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            f"{path}.new",
            *["-s"] * (state == "stripped"),
        ]
        subprocess.run(["cc", *flags], input=source, text=True, check=True)
        os.replace(f"{path}.new", path)

    build("")
    library = ctypes.CDLL(path)
    library.shown.restype = ctypes.c_size_t
    if state == "replaced":
        build("int padding[99] = {1};")
    found = symbols.addresses_in(library, path, ("hidden",))
    assert found == ([library.shown()] if state == "whole" else None)
