"""The libraries that gemmsmith is timed against."""

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl

from .._call import CONJUGATED
from .._context import num_threads
from .._dtypes import is_bfloat16
from .._views import View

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


@contextlib.contextmanager
def equal_threads(*, with_torch: bool) -> Iterator[None]:
    """Gives the peers as many threads as gemmsmith has."""
    threads = num_threads()
    with contextlib.ExitStack() as stack:
        if with_torch and torch():
            stack.callback(torch().set_num_threads, torch().get_num_threads())
            torch().set_num_threads(threads)
        stack.enter_context(threadpoolctl.threadpool_limits(threads))
        yield
