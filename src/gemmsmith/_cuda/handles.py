"""The cuBLAS handles that a `gs.Context` keeps among its resources, a pair for each device.

None is ever destroyed. A captured graph may still refer to it, and destroying one waits for the
whole GPU, which would spoil any capture under way when the garbage collector happened to run.
A pair that no context or plan holds goes to the next context instead.
"""

import threading
import weakref
from typing import Any

from .._core.settings import current_settings
from . import cublas
from .driver import Device


class Handles:
    """Each is made on first use, when the device must be current."""

    def __init__(self, device: Device) -> None:
        try:
            self._made = device.spare_handles.pop()
        except IndexError:
            self._made = {}
        weakref.finalize(self, device.spare_handles.append, self._made).atexit = False
        self._making = threading.Lock()
        self.classic_lock = threading.Lock()  # that handle holds its stream as state

    @property
    def lt(self) -> int:
        return self._handle("lt", cublas.api().cublasLtCreate)

    @property
    def classic(self) -> int:
        return self._handle("classic", cublas.api().cublasCreate_v2)

    def _handle(self, name: str, create: Any) -> int:
        with self._making:
            if name not in self._made:
                self._made[name] = cublas.create(create)
            return self._made[name]


def current_handles(device: Device) -> Handles:
    return current_settings().context.resource((Handles, device), lambda: Handles(device))
