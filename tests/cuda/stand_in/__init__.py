"""Two pretended GPUs, beneath real CuPy arrays and real cuBLASLt descriptors.

Only what needs a driver is replaced. It shows that gemmsmith keeps the rules as they are
documented; it cannot show what a GPU does, or how fast.

Device memory, contexts, streams and graph capture are pretended. cuBLASLt's heuristic and product,
and geam, are NumPy under the manual's rules, with the weakest epilogues that those allow. The C
entry is real, and calls all this through function pointers. The kernels' source is real too, built
by g++ with fibres for threads and with every load's alignment checked; only the float16 conversions
and `nest`'s asynchronous copies are replaced. PyTorch's CUDA tensors are played by a subclass
of its CPU tensors.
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
RESIDENT_BLOCKS = 3  # on each multiprocessor
_FIRST_CONTEXT = 0x7E00_0000_0000  # wider than an int
_FAULT = 9999  # a status that stands for an exception in the stand-in
_modules = {}


class _Thread(threading.local):
    context = 0
    stream = 0


class StandIn:
    def __init__(self, patch):
        self.memory, self.blas = Memory(), Blas(self)
        self.launches = []  # names and streams
        self.blocks = []  # of each launch of one of our kernels
        self.runs_only_the_ends = False  # the first and the last block of each launch
        self.graphs = {}  # by the stream that is being captured
        self.failure = 0  # a status for every cuBLAS call to return
        self.contexts = set()  # the devices on which one has been created
        self.thread = _Thread()
        self._functions, self._faults = [], []
        self._lock = threading.RLock()
        kernels.scheduler()

        api = cublas.api()
        for name, body in self.blas.entries().items():
            entry = self._as_c_function(self._unless_failing(body), getattr(api, name).argtypes)
            patch.setattr(api, name, entry)
        patch.setattr(api, "cublasLtGetStatusString", self._raising(api.cublasLtGetStatusString))
        driver_api = SimpleNamespace(**self._driver_entries())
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
                "check_status": self._raising(self._check_status),
                "moduleLoadData": self._load,
                "moduleGetFunction": self._function,
                "occupancyMaxActiveBlocksPerMultiprocessor": lambda *_: RESIDENT_BLOCKS,
            },
            cupy.cuda: {
                "alloc": self._allocate,
                "get_current_stream": lambda _=-1: SimpleNamespace(ptr=self.thread.stream),
            },
            cupy: {"full": self._full},
            compiler: {"build": kernels.build, "nvrtc_version": lambda: kernels.VERSION},
            own_driver: {"_devices": {}, "api": lambda: driver_api},
        }
        for module, names in replacements.items():
            for name, replacement in names.items():
                patch.setattr(module, name, replacement)

    def current(self):
        """What the runtime reports: device 0 for a thread that has no context."""
        return max(self.thread.context - _FIRST_CONTEXT, 0)

    def bound(self):
        """The device of the thread's context, which cuBLAS and the driver both need."""
        assert self.thread.context, "no context is current"
        return self.current()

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

    def _as_c_function(self, body, argtypes):
        """Arguments arrive as they would at the real function, so a wrong declaration shows."""

        @ctypes.CFUNCTYPE(ctypes.c_int, *argtypes)
        def callback(*arguments):
            time.sleep(0)  # a real call takes a while, and lets another thread in
            try:
                return body(*(x or 0 for x in arguments)) or 0
            except BaseException as fault:
                self._faults.append(fault)
                return _FAULT

        return callback

    def _unless_failing(self, body):
        return lambda *arguments: self.failure or body(*arguments)

    def _raising(self, explain):
        """An exception cannot pass through C, so it is raised when its status is looked up."""

        def look_up(status):
            if status == _FAULT:
                raise self._faults.pop()
            return explain(status)

        return look_up

    def _check_status(self, status):
        assert not status

    def _driver_entries(self):
        def store(kind, target, value):
            kind.from_address(target).value = value

        bodies = {
            "cuInit": lambda flags: 0,
            "cuDeviceGet": lambda target, index: store(ctypes.c_int, target, index),
            "cuDevicePrimaryCtxRetain": lambda target, index: store(
                ctypes.c_void_p, target, self._context_of(index)
            ),
            "cuCtxGetCurrent": lambda target: store(ctypes.c_void_p, target, self.thread.context),
            "cuCtxSetCurrent": lambda context: setattr(self.thread, "context", context),
            "cuLaunchKernel": self._launch,
        }
        signatures = own_driver.SIGNATURES
        return {name: self._as_c_function(bodies[name], signatures[name]) for name in signatures}

    def _context_of(self, index):
        self.contexts.add(index)
        return _FIRST_CONTEXT + index

    def _set_device(self, index):
        """Since CUDA 12 this creates the device's context."""
        self.thread.context = self._context_of(index)

    def _allocate(self, size):
        block = self.memory.allocate(size, self.current())
        memory = cupy.cuda.UnownedMemory(block.address, size, block, block.device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _full(self, shape, value, dtype):
        host, memory = np.full(shape, value, dtype), self._allocate(dtype.itemsize)
        ctypes.memmove(memory.ptr, host.tobytes(), dtype.itemsize)
        return cupy.ndarray(shape, dtype, memory)

    def _load(self, image):
        assert not self.graphs
        if image not in _modules:
            _modules[image] = kernels.load(image)
        return _modules[image], self.bound()

    def _function(self, module, name):
        self._functions.append((*module, name))
        return len(self._functions) - 1

    def _launch(self, function, *rest):
        blocks, *shape, stream, pointers, extra = rest
        module, device, name = self._functions[function]
        threads = ctypes.c_int.in_dll(module, "threads_in_a_block").value
        assert 0 < blocks < 2**31 and shape == [1, 1, threads, 1, 1, 0] and not extra
        assert device == self.bound()
        self.blocks.append(blocks)
        # The driver copies parameters by the sizes that the kernel declares.
        sizes = (ctypes.c_int * 2).in_dll(module, "parameter_sizes")
        assert sum(sizes) <= 4096
        addresses = (ctypes.c_void_p * 2).from_address(pointers)
        parameters = list(map(ctypes.string_at, addresses, sizes))
        backwards = sum(name == other for other, _ in self.launches) % 2

        stride = max(1, blocks - 1) if self.runs_only_the_ends else 1

        def work():
            for address in filter(None, struct.unpack_from("6Q", parameters[0])):
                self.memory.require_live(address, 1, device)
            kernels.run(module, name, parameters, blocks, threads, stride, backwards)

        self.submit(name, stream, work)
