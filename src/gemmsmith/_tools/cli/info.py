"""`gemmsmith info`"""

import argparse
import importlib.metadata
import platform

from ..._api.options import kernels, num_threads
from ..._core import disk_cache, tuning_file
from ..._core.settings import current_settings
from ..._cpu.machine import hardware
from ..._cpu.planning import saved
from ..._version import VERSION
from ..terminal import Subparsers, counted


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("info", help="show the hardware, settings and files in use")
    parser.set_defaults(handler=_info)


def _info(_args: argparse.Namespace) -> int:
    from ..._cuda import status

    libraries = (f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "llvmlite"))
    caches = hardware.caches()._asdict().items()
    rows = [
        ("gemmsmith", f"{VERSION} (Python {platform.python_version()}, {', '.join(libraries)})"),
        ("CPU", f"{hardware.cpu_name()} ({hardware.architecture()})"),
        ("Caches", ", ".join(f"{level.upper()} {_size(size)}" for level, size in caches)),
        ("Kernels", f"{kernels()[current_settings().kernel]} (runnable: {', '.join(kernels())})"),
        ("Threads", f"{num_threads()} ({counted(hardware.usable_cores(), 'usable core')})"),
        ("Kernel cache", _kernel_cache()),
        ("Tuning", _tuning()),
        *status.describe(),
    ]
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        print(f"{name:{width}}  {value}")  # never wrapped, so that paths can be copied
    return 0


def _size(size: int) -> str:
    return f"{size / 2**20:.4g} MiB" if size >= 2**20 else f"{size / 2**10:.0f} KiB"


def _kernel_cache() -> str:
    folder: object = "none"
    try:
        folder = disk_cache.KERNELS.folder()
        sizes = [status.st_size for _, status in disk_cache.KERNELS.entries()]
    except OSError as error:
        return f"{folder} ({error.strerror})"
    return f"{folder} ({counted(len(sizes), 'kernel')}, {_size(sum(sizes))})"


def _tuning() -> str:
    try:
        results = tuning_file.on_disk().get(saved.hardware_key(), {})
        return f"{tuning_file.path()} ({counted(len(results), 'result')} for this CPU)"
    except tuning_file.UnusableFile as error:
        return str(error)
    except OSError as error:
        return f"none ({error.strerror})"
