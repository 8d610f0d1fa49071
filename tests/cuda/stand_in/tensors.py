"""CPU tensors that say they are on a GPU, for builds of PyTorch that have no CUDA."""

import math

import numpy as np
import torch

from gemmsmith._cuda import dispatch, libraries


class _Owning(np.ndarray):
    """Keeps its block alive."""


def install(stand_in, patch):
    """Returns a function that allocates bytes."""

    def allocate(size):
        try:
            block = stand_in.memory.allocate(max(size, 1), 0)
        except MemoryError as error:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory") from error
        raw = block.bytes.view(_Owning)
        raw.block = block
        return torch.from_numpy(raw).as_subclass(OnGpu)

    class OnGpu(torch.Tensor):
        is_cuda, is_cpu = True, False
        device = torch.device("cuda", 0)

        def get_device(self):
            return 0

        def new_empty_strided(self, shape, strides, dtype):
            raw = allocate(max(1, math.prod(shape)) * dtype.itemsize)
            return raw.view(dtype).as_strided(shape, strides)

        def new_full(self, shape, value, dtype):
            return self.new_empty_strided(shape, (), dtype).fill_(value)

        def resolve_conj(self):
            return self._dense().copy_(self) if self.is_conj() else self

        def resolve_neg(self):
            return self._dense().copy_(self) if self.is_neg() else self

        def _dense(self):
            return self.new_empty_strided(self.shape, torch.empty(self.shape).stride(), self.dtype)

    def stream(_device):
        return stand_in.thread.stream

    patch.setattr(torch._C, "_cuda_getCurrentRawStream", stream, raising=False)
    # The C entry reads these as it would read real tensors.
    patch.setitem(dispatch.LIBRARIES, OnGpu, libraries.PYTORCH)
    return allocate
