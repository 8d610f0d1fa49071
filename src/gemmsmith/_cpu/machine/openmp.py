"""Sees past OpenMP's binding of a thread, which is meant for OpenMP's own work alone."""

import ctypes
import os
import sys
import warnings
from typing import Any

from ..._core.imports import late_import
from ..._core.stack import on_own_thread

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def cpus_before_binding() -> list[int]:
    """The CPUs of all OpenMP's places, if this thread is bound to one of them. Otherwise none.

    OpenMP makes its places from the affinity that it finds, so they obey taskset and cgroups.
    """
    if sys.platform != "linux" or not any(map(os.environ.get, _BINDING_VARIABLES)):
        return []
    affinity, cpus = os.sched_getaffinity(0), set[int]()
    for runtime in threaded_libraries():
        if runtime.user_api == "openmp" and affinity in (places := _places(runtime.dynlib)):
            cpus.update(*places)
    return sorted(cpus)


@on_own_thread  # the search runs in a ctypes callback, which would swallow a handler's exception
def threaded_libraries() -> list[Any]:
    """threadpoolctl's controller for each that is loaded."""
    with warnings.catch_warnings(action="ignore"):  # of libraries that clash, which is not our news
        return list(late_import("threadpoolctl").ThreadpoolController().lib_controllers)


def _places(library: ctypes.CDLL) -> list[set[int]]:
    if not hasattr(library, "omp_get_num_places"):  # before OpenMP 4.5
        return []
    places = []
    for place in range(library.omp_get_num_places()):
        cpus = (ctypes.c_int * library.omp_get_place_num_procs(place))()
        library.omp_get_place_proc_ids(place, cpus)
        places.append(set(cpus))
    return places
