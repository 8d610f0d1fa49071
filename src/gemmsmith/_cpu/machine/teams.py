"""Finds other libraries' teams of threads on Linux, so that the runtime can borrow one that spins.

No library says which threads are its own. So when a thread that we do not know is running, each
library is given a region in which its threads call out their ids.
"""

import ctypes
import os
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ... import _runtime
from ..._core.files import names_in, read_if_possible
from .openmp import threaded_libraries
from .symbols import addresses_in

# A little over how long each spins by default: 300,000 pauses, and 2^28 cycles.
_OPENMP_SPIN_NANOSECONDS = 50_000_000
_OPENBLAS_SPIN_NANOSECONDS = 200_000_000
_OPENMP_NAMES = ("GOMP_parallel", "omp_get_thread_num", "omp_get_level", "omp_pause_resource_all")
_OPENBLAS_NAMES = ("gotoblas_pthread", "blas_cpu_number", "blas_server_avail")
_OMP_PAUSE_SOFT = 1
_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags
_WORKER_NAME = b"gemmsmith-pool"


class Team(NamedTuple):
    """As pool.h describes it."""

    is_openmp: bool
    entry: int
    detail: int
    size: int
    watched: int
    spin: int


class _Status(NamedTuple):
    name: bytes
    is_running: bool
    flags: int


class _Unclaimed:
    """Threads that ran but answered no roll call. They get further chances, ever more rarely,
    because their library may have been limited to one thread at the time."""

    def __init__(self) -> None:
        self.threads: set[int] = set()
        self._pause, self._until = 0.25, 0.0  # seconds

    def add(self, threads: set[int]) -> None:
        self.threads |= threads
        self._pause *= 2
        self._until = time.monotonic() + self._pause

    def current(self) -> set[int]:
        if time.monotonic() > self._until:
            self.threads.clear()
        return self.threads


_helpers: dict[Team, set[int]] = {}
_workers: set[int] = set()
_unclaimed = _Unclaimed()
_guarded: set[int] = set()


def survey() -> list[Team] | None:
    """The teams in order of preference, or None if nothing has changed."""
    before = list(_helpers)
    if alive := _thread_ids():  # none without /proc, or without a file descriptor to spare
        _update(alive)
    # OpenMP's first, because its threads never yield their cores while they spin.
    return None if list(_helpers) == before else sorted(_helpers, reverse=True)


def _update(alive: set[int]) -> None:
    _workers.intersection_update(alive)
    for team in [team for team, helpers in _helpers.items() if not helpers <= alive]:
        del _helpers[team]
    started: list[Any] = getattr(sys.modules.get("threading"), "enumerate", list)()
    pythons = {os.getpid(), *(thread.native_id or 0 for thread in started)}
    unknown = {x: _status(x) for x in alive.difference(pythons, _workers, *_helpers.values())}
    _workers.update(x for x, status in unknown.items() if status.name == _WORKER_NAME)
    running = {x for x, status in unknown.items() if status.is_running}
    running.difference_update(_workers, _unclaimed.current())
    if not running:
        return
    for team, helpers in _roll_calls(alive, strangers=len(unknown.keys() - _workers)):
        for outdated in [x for x in _helpers if x.entry == team.entry]:
            del _helpers[outdated]
        _helpers[team._replace(size=1 + len(helpers), watched=helpers[0])] = set(helpers)
        running.difference_update(helpers)
        if not running:
            return
    _unclaimed.add(running)


def _roll_calls(alive: set[int], strangers: int) -> Iterator[tuple[Team, list[int]]]:
    """Lazily, because a roll call wakes a team that sleeps."""
    for library in sorted(threaded_libraries(), key=lambda library: library.prefix != "libgomp"):
        if library.prefix == "libgomp":
            found = _openmp_team(library, alive, strangers)
        elif library.internal_api == "openblas" and library.threading_layer == "pthreads":
            found = _openblas_team(library)
        else:
            continue
        if found and found[1]:
            yield found


def _openmp_team(library: Any, alive: set[int], strangers: int) -> tuple[Team, list[int]] | None:
    """In a forked child libgomp waits for ever for its parent's threads. So a child never asks
    for them, and no team that the program has not started itself is left behind."""
    if _may_be_forked(alive) or not all(hasattr(library.dynlib, x) for x in _OPENMP_NAMES):
        return None
    addresses = addresses_in(library.dynlib, library.filepath, _OPENMP_NAMES[:2])
    if not addresses or library.dynlib.omp_get_level():
        return None
    entry, detail = addresses
    size = min(library.num_threads, _known_size(entry) + strangers)
    team, helpers = Team(True, entry, detail, size, 0, _OPENMP_SPIN_NANOSECONDS), []
    if size < 2:
        return None
    try:
        helpers = [x for x in _runtime.threads_of_team(team) if x in alive]
    finally:
        if not helpers:
            library.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)
    return team, helpers


def _may_be_forked(alive: set[int]) -> bool:
    """Not every kernel keeps these flags: gVisor gives zeros. One that does marks each thread
    but the first as forked, which shows that the mark's absence can be believed."""
    flags = _status(os.getpid()).flags
    is_kept = flags and any(_status(x).flags & _FORKED_WITHOUT_EXEC for x in alive)
    return not is_kept or bool(flags & _FORKED_WITHOUT_EXEC)


def _openblas_team(library: Any) -> tuple[Team, list[int]] | None:
    if not (addresses := addresses_in(library.dynlib, library.filepath, _OPENBLAS_NAMES)):
        return None
    (entry, detail, has_threads), size = addresses, library.num_threads
    if not ctypes.c_int.from_address(has_threads):
        return None
    if entry not in _guarded:  # again for each library, so that our handler runs before its own
        _runtime.guard_forks()
        _guarded.add(entry)
    team = Team(False, entry, detail, size, 0, _OPENBLAS_SPIN_NANOSECONDS)
    return (team, _runtime.threads_of_team(team)) if size > _known_size(entry) else None


def _known_size(entry: int) -> int:
    return next((team.size for team in _helpers if team.entry == entry), 1)


def _thread_ids() -> set[int]:
    return set(map(int, names_in("/proc/self/task")))


def _status(thread: int) -> _Status:
    """Blank for a thread that has ended."""
    head, _, tail = read_if_possible(f"/proc/self/task/{thread}/stat").rpartition(b")")
    fields = tail.split()
    if len(fields) < 7:
        return _Status(b"", False, 0)
    return _Status(head.partition(b"(")[2], fields[0] == b"R", int(fields[6]))
