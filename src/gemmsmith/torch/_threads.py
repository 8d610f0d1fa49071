"""Runs gemmsmith's functions on as many threads as PyTorch has."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _runtime
from .._core.settings import Settings


def on_torch_threads(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """gs.options would cost more than a small product."""
    settings, threads = _runtime.current_settings(), torch.get_num_threads()
    if settings.threads == threads or threads == _runtime.get_thread_limit() < settings.threads:
        return function(*args, **kwargs)
    changed = settings.changed({"threads": min(threads, _runtime.MAX_THREADS)})
    token = _runtime.settings.set(Settings(**changed))
    try:
        return function(*args, **kwargs)
    finally:
        _runtime.settings.reset(token)
