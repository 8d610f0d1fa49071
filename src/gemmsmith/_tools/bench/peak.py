"""The multiply-add peak, measured: no data sheet knows this machine's clock or neighbours."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..._api.tuning.timing import Timed, best_seconds
from ..._core.call import DType
from ..._cpu.jit.compiler import load
from ..._cpu.jit.loader import address_of
from ..._cpu.kernels.peak import Peak
from ..._cpu.machine.families import Family, runnable_families

_TASK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
_LONG_BURST = 4_000_000  # rounds: over 10 ms, beside which starting a thread is brief
_FAIR_SHARE = 0.75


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

    def run(self) -> np.ndarray:
        """Returns how many multiply-adds each lane did."""
        kernel = self.kernel
        vectors = np.ones((kernel.chains + 1, kernel.lanes), f"float{kernel.bits}")
        _TASK(address_of(load(kernel)))(0, 0, vectors.ctypes.data, self.rounds, 0)
        return vectors[:-1] - 1


def peak_rate(family: Family, dtype: DType, threads: int, span: float) -> float:
    """Flops a second, with all the threads busy at once."""
    burst = Burst.of(family, dtype, _LONG_BURST)
    return threads * burst.flops / best_seconds(_on_threads(burst, threads), span)


def is_crowded(threads: int) -> bool:
    """Whether this many threads would have to wait for cores just now."""
    call = _on_threads(Burst.of(runnable_families()[0], np.dtype(float), _LONG_BURST), threads)

    def share_of_cores() -> float:
        started, used = time.perf_counter(), time.process_time()
        call()
        return (time.process_time() - used) / (time.perf_counter() - started) / threads

    return all(share_of_cores() < _FAIR_SHARE for _ in range(2))


def _on_threads(burst: Burst, threads: int) -> Timed:
    load(burst.kernel)  # compiles

    def call() -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(Burst.run, [burst] * threads))

    return call
