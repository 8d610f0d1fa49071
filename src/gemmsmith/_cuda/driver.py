"""A GPU: its properties, its loaded kernels and its cuBLAS handles.

These last as long as the process, because a captured graph may refer to them at any time, and
because destroying a handle stalls every stream.
"""

import ctypes
import threading
from typing import Any

from cupy.cuda import driver, runtime

from . import compiler, cublas

THREADS = 256  # in every block of every kernel

_lock = threading.RLock()
_devices: dict[int, "Device"] = {}


class Device:
    """Every method but the constructor needs this device to be current."""

    def __init__(self, index: int) -> None:
        properties = runtime.getDeviceProperties(index)
        self.index = index
        self.name: str = properties["name"].decode(errors="replace")
        self.architecture: int = 10 * properties["major"] + properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self._modules: dict[compiler.Source, int] = {}
        self._handles: cublas.Handles | None = None

    def __str__(self) -> str:
        size = f"sm_{self.architecture}, {self.multiprocessors} multiprocessors"
        return f"cuda:{self.index} {self.name} ({size})"

    @property
    def handles(self) -> cublas.Handles:
        with _lock:
            self._handles = self._handles or cublas.Handles()
            return self._handles

    def kernel(self, source: compiler.Source, name: str) -> int:
        with _lock:
            self._bind()
            if source not in self._modules:
                cubin = compiler.machine_code(source, self.architecture)
                self._modules[source] = driver.moduleLoadData(cubin)
            return int(driver.moduleGetFunction(self._modules[source], name))

    def launch(self, kernel: int, blocks: int, stream: int, *parameters: bytes) -> None:
        self._bind()
        pointers = (ctypes.c_char_p * len(parameters))(*parameters)
        grid, block = (blocks, 1, 1), (THREADS, 1, 1)
        driver.launchKernel(kernel, *grid, *block, 0, stream, ctypes.addressof(pointers), 0)

    def _bind(self) -> None:
        # A new thread reports device 0 as current, but has no context until it sets one.
        if not driver.ctxGetCurrent():
            runtime.setDevice(self.index)


def device(index: int) -> Device:
    with _lock:
        if index not in _devices:
            _devices[index] = Device(index)
        return _devices[index]


def devices() -> list[Device]:
    return [device(index) for index in range(runtime.getDeviceCount())]


class Current:
    """Makes a device current for a `with` block."""

    __slots__ = ("_index", "_previous")

    def __init__(self, index: int) -> None:
        self._index = index

    def __enter__(self) -> None:
        self._previous = runtime.getDevice()
        if self._previous != self._index:
            runtime.setDevice(self._index)

    def __exit__(self, *_: Any) -> None:
        if self._previous != self._index:
            runtime.setDevice(self._previous)
