"""A GPU: its properties, its CUDA context and its loaded kernels.

These last as long as the process, because a captured graph may refer to them at any time.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from ctypes import byref, c_int, c_uint, c_void_p
from types import SimpleNamespace
from typing import Any

from cupy.cuda import driver, runtime

from . import compiler
from .arguments import ContextSwitch
from .binding import address_of, declared

THREADS = 256  # in a block, unless its kernel chooses otherwise

# What CuPy does not wrap, and what the C runtime needs the address of.
SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDeviceGet": [c_void_p, c_int],
    "cuDevicePrimaryCtxRetain": [c_void_p, c_int],
    "cuCtxGetCurrent": [c_void_p],
    "cuCtxSetCurrent": [c_void_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, *[c_void_p] * 3],
}

_lock = threading.RLock()
_devices: dict[int, "Device"] = {}


@functools.cache
def api() -> Any:
    path = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    return SimpleNamespace(**declared(path, SIGNATURES))


def check(status: int) -> None:
    driver.check_status(status)


class Device:
    """`kernel` and `resident_blocks` need this device to be current."""

    def __init__(self, index: int) -> None:
        properties = runtime.getDeviceProperties(index)
        self.index = index
        self.name: str = properties["name"].decode(errors="replace")
        self.architecture: int = 10 * properties["major"] + properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self._kernels: dict[compiler.Source, int] = {}
        self.spare_handles: list[dict[str, int]] = []  # see handles.py

    @property
    def model(self) -> str:
        return f"{self.name} (sm_{self.architecture}, {self.multiprocessors} multiprocessors)"

    def __str__(self) -> str:
        return f"cuda:{self.index} {self.model}"

    @functools.cached_property
    def switch(self) -> ContextSwitch:
        """To the primary context, which CuPy and PyTorch use too. Asking for it creates it."""
        handle, context = c_int(), c_void_p()
        check(api().cuInit(0))
        check(api().cuDeviceGet(byref(handle), self.index))
        check(api().cuDevicePrimaryCtxRetain(byref(context), handle))
        assert context.value
        return ContextSwitch(
            get_current=address_of(api().cuCtxGetCurrent),
            set_current=address_of(api().cuCtxSetCurrent),
            context=context.value,
        )

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Binds this device's context for a `with` block, and then the thread's own again.

        A new thread has none, though it reports device 0. Setting that device again would create
        a context there, which takes hundreds of megabytes.
        """
        context, previous = self.switch.context, c_void_p()
        check(api().cuCtxGetCurrent(byref(previous)))
        check(api().cuCtxSetCurrent(context))
        try:
            yield
        finally:
            check(api().cuCtxSetCurrent(previous))

    def kernel(self, source: compiler.Source) -> int:
        with _lock:
            if source not in self._kernels:
                module = driver.moduleLoadData(compiler.loadable_code(source, self.architecture))
                self._kernels[source] = int(driver.moduleGetFunction(module, source.name))
            return self._kernels[source]

    def resident_blocks(self, source: compiler.Source) -> int:
        """How many blocks of this kernel the whole GPU runs at once."""
        kernel = self.kernel(source)
        each = driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel, source.threads, 0)
        return int(each) * self.multiprocessors


def device(index: int) -> Device:
    with _lock:
        if index not in _devices:
            _devices[index] = Device(index)
        return _devices[index]


def devices() -> list[Device]:
    return [device(index) for index in range(runtime.getDeviceCount())]
