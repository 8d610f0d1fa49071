"""The multiply-add peak, measured: no data sheet knows this machine's clock or neighbours."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from .._call import DType
from .._cpu.families import Family
from .._cpu.jit.compiler import address_of
from .._cpu.kernels.peak import Peak
from .._timing import best_seconds

_TASK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)


class Burst(NamedTuple):
    """A fixed amount of pure arithmetic, to be timed."""

    kernel: Peak
    rounds: int

    @classmethod
    def of(cls, family: Family, dtype: DType, rounds: int) -> "Burst":
        return cls(Peak(family, np.finfo(dtype).bits), rounds)

    @property
    def flops(self) -> int:
        return 2 * self.rounds * self.kernel.chains * self.kernel.lanes

    def __call__(self) -> np.ndarray:
        """Returns how many multiply-adds each lane did."""
        kernel = self.kernel
        vectors = np.ones((kernel.chains + 1, kernel.lanes), f"float{kernel.bits}")
        _TASK(address_of(kernel))(0, 0, vectors.ctypes.data, self.rounds, 0)
        return vectors[:-1] - 1


def peak_rate(family: Family, dtype: DType, threads: int, span: float) -> float:
    """Flops a second, with all the threads busy at once."""
    burst = Burst.of(family, dtype, 4_000_000)  # over 10 ms, beside which waking a thread is brief
    burst()
    with ThreadPoolExecutor(threads) as pool:
        seconds = best_seconds(lambda: list(pool.map(Burst.__call__, [burst] * threads)), span)
    return threads * burst.flops / seconds
