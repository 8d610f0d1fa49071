"""Two pretended GPUs, beneath real CuPy arrays and real cuBLASLt descriptors.

Only what needs a driver is replaced. It shows that gemmsmith keeps the rules as they are
documented; it cannot show what a GPU does, or how fast.
"""

import contextlib
import ctypes
import struct
import threading
import time
from types import SimpleNamespace

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from gemmsmith._cuda import compiler, cublas
from gemmsmith._cuda import driver as own_driver

from . import kernels
from .blas import Blas
from .memory import Memory

_PROPERTIES = {"name": b"Stand-in", "major": 9, "minor": 0, "multiProcessorCount": 2}
_modules = {}


class _Thread(threading.local):
    device = 0
    has_context = False
    stream = 0


class StandIn:
    def __init__(self, patch):
        self.memory, self.blas = Memory(), Blas(self)
        self.launches = []  # names and streams
        self.graphs = {}  # by the stream that is being captured
        self.failure = 0  # a status for every cuBLAS call to return
        self.thread = _Thread()
        self._functions, self._faults = [], []
        self._lock = threading.RLock()
        kernels.scheduler()

        api = cublas.api()
        for name, body in self.blas.entries().items():
            patch.setattr(api, name, self._through_ctypes(body, getattr(api, name).argtypes))
        replacements = {
            runtime: {
                "getDeviceCount": lambda: 2,
                "getDeviceProperties": lambda index: _PROPERTIES,
                "getDevice": self.current,
                "setDevice": self._set_device,
                "streamIsCapturing": lambda stream: stream in self.graphs,
                "deviceSynchronize": lambda: None,
                "memcpy": lambda target, source, size, _: ctypes.memmove(target, source, size),
            },
            driver: {
                "ctxGetCurrent": lambda: self.thread.has_context,
                "moduleLoadData": self._load,
                "moduleGetFunction": self._function,
                "launchKernel": self._launch,
            },
            cupy.cuda: {
                "alloc": self._allocate,
                "get_current_stream": lambda _=-1: SimpleNamespace(ptr=self.thread.stream),
            },
            cupy: {"full": self._full},
            compiler: {"build": kernels.build, "nvrtc_version": lambda: kernels.VERSION},
            own_driver: {"_devices": {}},
        }
        for module, names in replacements.items():
            for name, replacement in names.items():
                patch.setattr(module, name, replacement)

    def current(self):
        return self.thread.device

    def submit(self, name, stream, work):
        self.launches.append((name, stream))
        if stream in self.graphs:
            self.graphs[stream].append(work)
        else:
            self._execute(work)

    @contextlib.contextmanager
    def capture(self):
        """Yields a function that replays what was launched on the current stream."""
        graph = self.graphs[self.thread.stream] = []
        try:
            yield lambda: [self._execute(work) for work in graph]
        finally:
            del self.graphs[self.thread.stream]

    def _execute(self, work):
        with self._lock, np.errstate(all="ignore"):
            work()
            self.memory.require_margins_intact()

    def _through_ctypes(self, body, argtypes):
        """Arguments are converted as for the real function, so a wrong declaration shows."""

        @ctypes.CFUNCTYPE(ctypes.c_int, *argtypes)
        def callback(*arguments):
            time.sleep(0)  # the real call drops the GIL, and lets another thread in
            try:
                return self.failure or body(*(x or 0 for x in arguments)) or 0
            except BaseException as fault:
                self._faults.append(fault)
                return 0

        def call(*arguments):
            status = callback(*arguments)
            if self._faults:
                raise self._faults.pop()
            return status

        return call

    def _set_device(self, index):
        self.thread.device, self.thread.has_context = index, True

    def _allocate(self, size):
        block = self.memory.allocate(size, self.current())
        memory = cupy.cuda.UnownedMemory(block.address, size, block, block.device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _full(self, shape, value, dtype):
        host, memory = np.full(shape, value, dtype), self._allocate(dtype.itemsize)
        ctypes.memmove(memory.ptr, host.tobytes(), dtype.itemsize)
        return cupy.ndarray(shape, dtype, memory)

    def _load(self, image):
        assert self.thread.has_context and not self.graphs
        if image not in _modules:
            _modules[image] = kernels.load(image)
        return _modules[image], self.current()

    def _function(self, module, name):
        self._functions.append((*module, name))
        return len(self._functions) - 1

    def _launch(self, function, *rest):
        blocks, *shape, stream, pointers, extra = rest
        module, device, name = self._functions[function]
        assert 0 < blocks < 2**31 and shape == [1, 1, 256, 1, 1, 0] and not extra
        assert self.thread.has_context and device == self.current()
        # The driver copies parameters by the sizes that the kernel declares.
        sizes = (ctypes.c_int * 2).in_dll(module, "parameter_sizes")
        assert sum(sizes) <= 4096
        addresses = (ctypes.c_void_p * 2).from_address(pointers)
        parameters = list(map(ctypes.string_at, addresses, sizes))
        backwards = sum(name == other for other, _ in self.launches) % 2

        def work():
            for address in filter(None, struct.unpack_from("6Q", parameters[0])):
                self.memory.require_live(address, 1, device)
            kernels.run(module, name, parameters, blocks, backwards)

        self.submit(name, stream, work)
