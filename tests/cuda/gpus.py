"""One face for a GPU, real or pretended, through CuPy or PyTorch."""

import contextlib
import itertools

import numpy as np
import pytest
from support.algorithms import algorithms_for
from support.oracle import assert_same, expected

import gemmsmith as gs

_TO_DEVICE, _TO_HOST = 1, 2


def _root(x):
    """The bytes of the whole allocation that `x` is a view of."""
    while getattr(x, "base", None) is not None:
        x = x.base
    return x.ravel("K").view(np.uint8)


class CuPyGpu:
    def __init__(self, stand_in=None):
        import cupy

        self.cupy, self.stand_in = cupy, stand_in
        self.kind = cupy.ndarray
        self._stream_numbers = itertools.count(0x7F00_0000_0010, 16)  # wider than an int

    def put(self, x, copies=None):
        """A device array with the strides of `x`. Views of one array share one copy in `copies`."""
        if isinstance(x, gs.View):
            return gs.View(self.put(x._array, copies), x._flags)
        if not isinstance(x, np.ndarray):
            return x
        root, copies = _root(x), {} if copies is None else copies
        start = root.ctypes.data
        if start not in copies:
            memory, address = self._allocate(max(root.size, 16))
            self._copy(address, start, root.size, _TO_DEVICE)
            copies[start] = root, memory, address
        return self._view(copies[start][1], x.ctypes.data - start if x.size else 0, x)

    def get(self, x):
        assert isinstance(x, self.kind)
        address, dtype, strides = self._place(x)
        reaches = [(size - 1) * step for size, step in zip(x.shape, strides, strict=True)]
        if 0 in x.shape:
            return np.empty(x.shape, dtype)
        low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        raw = self._download(address + low, high - low + dtype.itemsize)
        return np.ndarray(x.shape, dtype, raw, -low, strides)

    def check(self, function, *args, compare=assert_same, only=None, **kwargs):
        """Runs the call, then each algorithm. Only the elements of `out` may change."""
        wanted, out = expected(function, *args, **kwargs), kwargs.get("out")
        there, named = self._put_all(args, kwargs, {})
        names = algorithms_for(function, *there, **named)
        for name in only or [None, *(names if len(names) > 1 else ())]:
            print(f"running {function.__name__} by {name}")  # pytest shows it after a failure
            copies = {}
            there, named = self._put_all(args, kwargs, copies)
            runner = gs.plan(function, *there, algorithm=name, **named) if name else function
            result = runner(*there, **named)
            assert out is None or result is named["out"]
            compare(self.get(result), wanted)
            for start, (root, _, address) in copies.items():
                now = self._download(address, root.size)
                if out is not None and out.size and _root(out).ctypes.data == start:
                    place = np.ndarray(
                        out.shape, out.dtype, now, out.ctypes.data - start, out.strides
                    )
                    place[...] = out
                assert now.tobytes() == root.tobytes(), "a byte outside out's elements changed"
        return names

    @contextlib.contextmanager
    def new_stream(self):
        if not self.stand_in:
            with self._real_stream():
                yield
            return
        thread = self.stand_in.thread
        outer, thread.stream = thread.stream, next(self._stream_numbers)
        yield
        thread.stream = outer

    def capture(self, work):
        """Runs `work` once, captures it, and returns its result and a function to replay it."""
        with self.new_stream():
            work()
            if not self.stand_in:
                return self._real_capture(work)
            with self.stand_in.capture() as replay:
                return work(), replay

    def _put_all(self, args, kwargs, copies):
        named = {name: self.put(x, copies) for name, x in kwargs.items()}
        return [self.put(x, copies) for x in args], named

    def _download(self, address, size):
        raw = np.empty(size, np.uint8)
        self._copy(raw.ctypes.data, address, size, _TO_HOST)
        return raw

    def _copy(self, target, source, size, direction):
        runtime = self.cupy.cuda.runtime
        runtime.deviceSynchronize()
        runtime.memcpy(target, source, size, direction)
        runtime.deviceSynchronize()

    def _allocate(self, size):
        memory = self.cupy.cuda.alloc(size)
        return memory, memory.ptr

    def _view(self, memory, offset, x):
        return self.cupy.ndarray(x.shape, x.dtype, memory + offset, x.strides)

    def _place(self, x):
        return x.data.ptr, x.dtype, x.strides

    def _real_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def _real_capture(self, work):
        stream = self.cupy.cuda.get_current_stream()
        stream.begin_capture()
        try:
            result = work()
        finally:
            graph = stream.end_capture()
        return result, lambda: graph.launch(stream)


class TorchGpu(CuPyGpu):
    def __init__(self, stand_in=None, patch=None):
        super().__init__(stand_in)
        self.torch = torch = pytest.importorskip("torch")
        self.kind = torch.Tensor
        if stand_in:
            from stand_in import tensors

            self._bytes = tensors.install(stand_in, patch)
        elif torch.cuda.is_available():
            self._bytes = lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")
        else:
            pytest.skip("this PyTorch has no CUDA")

    def _allocate(self, size):
        memory = self._bytes(-(-size // 16) * 16)
        return memory, memory.data_ptr()

    def _view(self, memory, offset, x):
        steps = [step // x.itemsize for step in x.strides]
        typed = memory.view(getattr(self.torch, x.dtype.name))
        return typed.as_strided(x.shape, steps, offset // x.itemsize)

    def _place(self, x):
        assert x.is_cuda and not x.is_conj() and not x.is_neg()
        dtype = np.dtype(str(x.dtype).removeprefix("torch."))
        return x.data_ptr(), dtype, [step * dtype.itemsize for step in x.stride()]

    def _real_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def _real_capture(self, work):
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            return work(), graph.replay
