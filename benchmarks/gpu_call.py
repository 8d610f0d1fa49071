"""Times the host's part in a cached call on a GPU, against libraries that do nothing.

It needs what .ci/cuda installs, and no GPU. The arrays are CuPy's own. The driver, cuBLAS, CuPy's
memory pool and its look-up of the stream are replaced by functions that return at once.
"""

import collections
import ctypes
import sys
import timeit
from pathlib import Path
from types import SimpleNamespace

import cupy
import harness
import numpy as np
import pytest

import gemmsmith as gs
from gemmsmith._cuda import cublas, driver
from gemmsmith._tools.terminal import duration, track

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "cuda"))
from gpus import CuPyGpu
from stand_in import StandIn, kernels

CALLS = [
    "gs.matmul(a, b, out)",
    "gs.matmul(a, b)",
    "gs.gemm(a, b, bias=row, alpha=0.5, out=out)",
    "gs.add(a, row, out)",
    "gs.einsum('ij,jk->ik', a, b, out=out)",
]
IDLE = """
static void *context;
int nothing(void) { return 0; }
int get_context(void **target) { return *target = context, 0; }
int set_context(void *given) { return context = given, 0; }
"""


def make_idle(patch: pytest.MonkeyPatch, stand_in: StandIn) -> None:
    """Planning still goes to the stand-in. All that a cached call reaches does nothing."""
    idle = kernels.load(kernels.compiled("c", IDLE))
    idle.set_context(ctypes.c_void_p(stand_in.thread.context))
    patch.setattr(cublas.api(), "cublasLtMatmul", idle.nothing)
    patch.setattr(driver.api(), "cuLaunchKernel", idle.nothing)
    device = driver.device(0)
    context = device.switch._replace(
        get_current=ctypes.cast(idle.get_context, ctypes.c_void_p).value
    )
    patch.setattr(device, "switch", context)
    memory = cupy.cuda.alloc(4096)
    patch.setattr(cupy.cuda, "alloc", collections.defaultdict(lambda: memory).__getitem__)
    patch.setattr(cupy.cuda, "get_current_stream", {0: SimpleNamespace(ptr=0)}.__getitem__)


def main() -> None:
    number, repeat = (2, 1) if harness.parser(__doc__).parse_args().tiny else (1000, 200)
    rows = []
    with pytest.MonkeyPatch.context() as patch:
        gpu = CuPyGpu(StandIn(patch))
        cupy.cuda.runtime.setDevice(0)
        names = {name: gpu.put(np.ones((16, 16), "float32")) for name in ("a", "b", "out")}
        names |= {"gs": gs, "row": names["a"][0]}
        make_idle(patch, gpu.stand_in)
        for call in track(CALLS, str):
            seconds = min(timeit.repeat(call, globals=names, number=number, repeat=repeat))
            rows.append((call, duration(seconds / number)))
    versions = harness.versions() | {"CuPy": cupy.__version__}
    harness.show([1], versions, ("call", "the host's time"), rows)


if __name__ == "__main__":
    main()
