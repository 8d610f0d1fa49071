"""The libraries that gemmsmith is timed against."""

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl

from ..._core.call import CONJUGATED
from ..._core.dtypes import is_bfloat16
from ..._interop.views import View

OURS, NUMPY, TORCH = "gemmsmith", "NumPy", "PyTorch"


@functools.cache
def torch() -> Any:
    """The module, or None if it is not installed."""
    return importlib.import_module("torch") if importlib.util.find_spec("torch") else None


def tensor(x: np.ndarray | View) -> Any:
    """Shares the array's memory, so that every library reads the same bytes."""
    if isinstance(x, View):
        return tensor(x._array).conj() if x._flags & CONJUGATED else tensor(x._array)
    if is_bfloat16(x.dtype):
        return torch().from_numpy(x.view(np.int16)).view(torch().bfloat16)
    return torch().from_numpy(x)


def _pools() -> Any:
    """Every thread pool but ours."""
    everyone = threadpoolctl.ThreadpoolController()
    names = {pool["internal_api"] for pool in everyone.info()}
    return everyone.select(internal_api=list(names - {OURS}))


def versions(*, with_torch: bool) -> dict[str, str]:
    """With the BLAS's own choice of kernels, since a wrong one would flatter us."""
    libraries = (
        " ".join(filter(None, map(pool.get, ("internal_api", "version", "architecture"))))
        for pool in _pools().select(user_api="blas").info()
    )
    blas = ", ".join(dict.fromkeys(libraries))
    found = {NUMPY: f"{np.__version__} ({blas})" if blas else np.__version__}
    return {**found, TORCH: str(torch().__version__)} if with_torch and torch() else found


@contextlib.contextmanager
def limited_to(threads: int, *, with_torch: bool) -> Iterator[None]:
    """Gives each peer this many threads."""
    with contextlib.ExitStack() as stack:
        if with_torch and torch():
            stack.callback(torch().set_num_threads, torch().get_num_threads())
            torch().set_num_threads(threads)
        stack.enter_context(_pools().limit(limits=threads))
        yield
