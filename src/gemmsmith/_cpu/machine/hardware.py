"""What this machine's CPU has, detected once."""

import functools
import math
import os
import platform
import sys
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from ..._core.files import Path, names_in, read_if_possible
from ..._core.imports import late_import
from .openmp import cpus_before_binding

if sys.platform == "win32":
    import sysconfig

    from . import windows

LINE = 64  # bytes in a cache line
_CACHES = "/sys/devices/system/cpu/cpu0/cache"


class Caches(NamedTuple):
    """Data cache sizes in bytes. The defaults stand in where the system does not say."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20


@functools.cache
def architecture() -> str:
    # On Windows for Arm, platform.machine() says Arm in an emulated x86-64 Python too.
    if sys.platform == "win32":
        machine = sysconfig.get_platform().removeprefix("win-")
    else:
        machine = platform.machine()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def features() -> frozenset[str]:
    """By NumPy's names. It has checked the operating system's support too, and without LLVM."""
    return frozenset(name for name, is_present in __cpu_features__.items() if is_present)


@functools.cache
def caches() -> Caches:
    sizes: dict[str, int] = {}
    if sys.platform == "win32":
        sizes = windows.cache_sizes()
    if sys.platform == "darwin":
        for level, name in (("l1", "l1dcachesize"), ("l2", "l2cachesize"), ("l3", "l3cachesize")):
            sizes[level] = int(_sysctl(f"hw.{name}") or 0)
    for folder in (f"{_CACHES}/{x}" for x in names_in(_CACHES) if x.startswith("index")):
        size = _read(folder, "size")
        if size.endswith("K") and _read(folder, "type") != "Instruction":
            sizes[f"l{_read(folder, 'level')}"] = int(size[:-1]) << 10
    return Caches(**{level: sizes[level] for level in Caches._fields if sizes.get(level)})


def cpu_name() -> str:
    if sys.platform == "win32":
        return windows.cpu_name()
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string")
    fields = (line.partition(":") for line in _read("/proc/cpuinfo").splitlines())
    return next((name.strip() for key, _, name in fields if "model name" in key), architecture())


@functools.cache
def is_amd() -> bool:
    return "AMD" in cpu_name()


def usable_cores() -> int:
    """The smaller of the CPU affinity and the cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    cores = max(cores, len(cpus_before_binding()))
    return min([cores, *cgroup_quotas(_read("/proc/self/cgroup"), "/sys/fs/cgroup")])


def cgroup_quotas(memberships: str, root: Path) -> list[int]:
    """Whole cores allowed by each of our control groups and their ancestors, in v1 or v2."""
    quotas = []
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        groups = [name for name in path.split("/") if name]
        for depth in range(len(groups), -1, -1):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_read(root, controllers, *groups[:depth], x) for x in files).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(max(1, math.ceil(int(words[0]) / int(words[1]))))
    return quotas


def _read(*path: Path) -> str:
    return read_if_possible(os.path.join(*path)).decode(errors="replace").strip()


def _sysctl(name: str) -> str:
    command = ["/usr/sbin/sysctl", "-n", name]
    done = late_import("subprocess").run(command, capture_output=True, text=True, check=False)
    return str(done.stdout).strip()
