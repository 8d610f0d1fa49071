"""Sets and clears a storage's copy-on-write flag, while other threads may be using the storage.

PyTorch corrupts its heap if two threads change one flag at once, and any write changes it. Its
operators take no lock that we could share, but they start under the GIL. So we keep the GIL
throughout, and first let those that have already started get hold of their addresses.
"""

import ctypes
import functools
import itertools
import operator
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, UntypedStorage

_PAUSE_MICROSECONDS = 200

# Those that have had the flag. The C interface would print its refusal of another.
_accepted: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()


def put_on(x: Tensor) -> None:
    """Raises RuntimeError if PyTorch does not own the memory."""
    storage = x.untyped_storage()
    library = _library() if _has_company() else None
    with torch.no_grad(), past_our_kernel():
        if library and (storage.resizable() or storage in _accepted):
            _clone_under_gil(library, x)
        else:
            torch._lazy_clone(x)
    _accepted.add(storage)


def take_off(storage: UntypedStorage) -> bool:
    """False if it cannot be written. PyTorch 2.13 fails for good on one that grew flagged."""
    library = _library() if _has_company() else None
    try:
        _under_gil(library, storage.data_ptr) if library else storage.data_ptr()
    except RuntimeError:
        return False
    return True


def past_our_kernel() -> Any:
    """Skips the kernel by which `_writes` learns of other people's lazy clones."""
    core = torch._C
    return core._ExcludeDispatchKeyGuard(core.DispatchKeySet(core.DispatchKey.BackendSelect))


def _has_company() -> bool:
    return len(sys._current_frames()) > 1


@functools.cache
def _library() -> ctypes.PyDLL | None:
    """PyTorch's stable C interface, which unlike its Python one does not release the GIL."""
    try:
        library = ctypes.PyDLL(str(Path(torch._C.__file__)))  # it finds its dependencies' symbols
        for name in "usleep", "aoti_torch_call_dispatcher", "aoti_torch_delete_tensor_object":
            getattr(library, name)
    except (OSError, AttributeError):
        return None
    return library


def _under_gil(library: ctypes.PyDLL, *steps: Callable[[], Any]) -> list[Any]:
    """No bytecode runs between the steps, so the interpreter cannot switch threads."""
    pause = functools.partial(library.usleep, _PAUSE_MICROSECONDS)
    run: Any = operator.call
    return list(map(run, (pause, *steps)))[1:]


def _clone_under_gil(library: ctypes.PyDLL, x: Tensor) -> None:
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsule = torch._C._aoti.unsafe_alloc_void_ptr_from_tensor(x)
    # The call takes over the handle in this slot, and leaves the clone's there.
    slot = ctypes.c_void_p(pointer_in(capsule, None))
    call = library.aoti_torch_call_dispatcher
    errors = map(call, [b"aten::_lazy_clone"], [b""], [ctypes.byref(slot)])
    # Iterators, so that it all runs in C. After a failure the slot has no clone to drop.
    clones = itertools.compress([slot], map(operator.not_, errors))
    drops = map(library.aoti_torch_delete_tensor_object, clones)
    if _under_gil(library, functools.partial(list, drops)) != [[0]]:
        raise RuntimeError("PyTorch cannot clone this storage lazily")
