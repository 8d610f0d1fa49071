"""An exact signal that a weight's storage may have been written.

PyTorch's version counter misses fused optimizers, `.data` and inference tensors. Copy-on-write does
not: a storage that has been lazily cloned stays flagged until anything asks for a writable address.
The flag cannot see a write through an address that was handed out earlier, so it is set only once
everything that holds the storage has been accounted for.

Callers hold `_rounded.lock` for all but `Mark`'s questions.
"""

import contextlib
import functools
import gc
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from .._interop.tensors import require_storage
from . import _flag

OLDEST_PYTORCH = "2.10"  # in earlier ones, a DLPack capsule can pass for a view of autograd's

SHARED = "in shared memory"
FOREIGN = "in memory that PyTorch does not own"
EXPOSED = "also held by an exported view or a graph"

Holders = dict[int, list[Tensor]]  # the Python tensors of each storage, by its identity

_is_flagged, _address_of = torch._C._is_cow_tensor, torch._C._data_address


class Mark:
    """One setting of a storage's flag. Setting it again would hide a write, so layers share it."""

    def __init__(self, holders: Sequence[Tensor]) -> None:
        storage = holders[0].untyped_storage()
        self._storage, self._address = weakref.ref(storage), _address_of(holders[0])
        self._is_void = False
        # Another thread may be part-way through a write, and already have its address. That shows
        # afterwards: in the version of the tensor that it wrote, or in that tensor's death.
        # Each layer watches its own parameter, which a weak reference would make unswappable.
        self._views = [(weakref.ref(x), version_of(x)) for x in holders if type(x) is not Parameter]
        _flag.put_on(holders[0])
        _marks[storage] = self
        storage.resize_ = functools.partial(_resize, self._storage)

    def is_intact(self, weight: Tensor) -> bool:
        # The flag is read first, because a mark is voided before its successor sets the flag.
        if not _is_flagged(weight) or self._is_void:
            return False
        if weight.untyped_storage() is not self._storage() or _address_of(weight) != self._address:
            return False
        for reference, version in self._views:
            if (view := reference()) is None or version_of(view) != version:
                return False
        return True

    def is_flagged(self) -> bool:
        """Whether its storage lives on unwritten, whoever has it now."""
        storage = self._storage()
        if storage is None or self._is_void:
            return False
        return bool(_is_flagged(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)))

    def remove(self) -> None:
        self._is_void = True
        if (storage := self._storage()) is not None and _marks.get(storage) is self:
            del _marks[storage], storage.resize_
            _flag.take_off(storage)


class _Refusal(NamedTuple):
    reason: str
    counts: set[tuple[int, int]]  # of references, which are not worth another search


_marks: weakref.WeakKeyDictionary[UntypedStorage, Mark] = weakref.WeakKeyDictionary()
_refusals: weakref.WeakKeyDictionary[UntypedStorage, _Refusal] = weakref.WeakKeyDictionary()


def version_of(x: Tensor) -> int | None:
    """None for a tensor that was made in inference mode."""
    try:
        return None if x.is_inference() else x._version
    except RuntimeError:  # its data has been replaced since
        return None


def mark_of(weight: Tensor, *, may_search: bool = True) -> Mark | str:
    """An intact mark on the weight's storage, or why it can have none."""
    require_storage(weight)
    storage = weight.untyped_storage()
    if (mark := _marks.get(storage)) and mark.is_intact(weight):
        return mark
    if storage.is_shared():
        return SHARED
    if (refusal := _refusals.get(storage)) and _counts(weight) in refusal.counts:
        return refusal.reason
    if _storage_holders(weight) == 1:
        return _marked([weight])
    if not may_search:
        return EXPOSED
    found = _search()
    # A search takes as long as a garbage collection, so it serves the other layers too.
    for other in list(_marks):
        holders = found.get(other._cdata)
        if other is not storage and holders and not _marks[other].is_intact(holders[0]):
            _marked(holders)
    return _marked(_with(weight, found))


def mark_all(weights: Iterable[tuple[Tensor, bool]]) -> None:
    """Takes each weight, and whether it may be moved out of memory that cannot be marked."""
    weights = list(weights)
    found = _search() if any(_storage_holders(x) > 1 for x, _ in weights) else {}
    for weight, may_move in weights:
        if (mark := _marks.get(weight.untyped_storage())) and mark.is_intact(weight):
            continue
        holders = _with(weight, found)
        is_stuck = isinstance(_marked(holders), str) and not weight.untyped_storage().is_shared()
        if is_stuck and may_move and not _is_exposed(holders, trusts_graphs=True):
            _move(holders)
            Mark(holders)


def unmark(weight: Tensor) -> None:
    storage = weight.untyped_storage()
    _refusals.pop(storage, None)
    if mark := _marks.get(storage):
        mark.remove()


def _marked(holders: Sequence[Tensor]) -> Mark | str:
    weight = holders[0]
    storage = weight.untyped_storage()
    refused = _refusals[storage].counts if storage in _refusals else set()
    unmark(weight)
    if storage.is_shared():
        return SHARED
    reason = EXPOSED
    if not _is_exposed(holders):
        if not _is_flagged(weight) and not _flag.take_off(storage):
            _move(holders)
        try:
            mark = Mark(holders)
        except RuntimeError:
            reason = FOREIGN
        else:
            if not _is_exposed(holders):  # another thread may have taken a view meanwhile
                return mark
            mark.remove()
    _refusals[storage] = _Refusal(reason, refused | {_counts(weight)})
    return reason


def _resize(reference: weakref.ref[UntypedStorage], size: int) -> Any:
    """Takes the flag off first; see `_flag.take_off`. A caller may have kept this across marks."""
    storage = reference()
    assert storage is not None
    if mark := _marks.get(storage):
        mark.remove()
    return UntypedStorage.resize_(storage, size)


def _lazy_clone(x: Tensor) -> Tensor:
    """Someone else's lazy clone sets the flag again, which would hide the write that cleared it."""
    is_stored = _marks and type(x) in (Tensor, Parameter) and x.is_cpu and torch._C._has_storage(x)
    if is_stored and (mark := _marks.get(x.untyped_storage())) and not _is_flagged(x):
        mark._is_void = True
    with _flag.past_our_kernel():
        return torch._lazy_clone(x)


_library = torch.library.Library("aten", "IMPL")
_library.impl("_lazy_clone", _lazy_clone, "BackendSelect")


def _move(holders: Sequence[Tensor]) -> None:
    old = holders[0].untyped_storage()
    new = torch.empty(0, dtype=torch.uint8, device="cpu").set_(old).clone().untyped_storage()
    if any(x._use_count() > 1 for x in holders):
        new.replaced = old  # whatever else holds a parameter may have its old address
    for x in holders:
        with torch.inference_mode(x.is_inference()):
            moved = torch.empty(0, dtype=x.dtype, device="cpu")
            x.data = moved.set_(new, x.storage_offset(), x.shape, x.stride())


def _storage_holders(x: Tensor) -> int:
    """How many tensors have the storage. Python's object for it counts too, and is taken off."""
    count: int = torch._C._storage_Use_Count(x.untyped_storage()._cdata) - 1
    return count


def _counts(x: Tensor) -> tuple[int, int]:
    return _storage_holders(x), x._use_count()


def _search() -> Holders:
    """Every tensor that Python has, found through the reference that each has to its type."""
    found: Holders = defaultdict(list)
    for x in gc.get_referrers(Tensor, Parameter):
        if type(x) in (Tensor, Parameter) and torch._C._has_storage(x):
            with contextlib.suppress(RuntimeError):  # a transform's wrappers refuse
                found[torch._C._storage_address(x)].append(x)
    return found


def _with(weight: Tensor, found: Holders) -> list[Tensor]:
    others = found.get(weight.untyped_storage()._cdata, ())
    return [weight, *(x for x in others if x is not weight)]


def _is_exposed(holders: Sequence[Tensor], *, trusts_graphs: bool = False) -> bool:
    """Whether anything but these tensors, and autograd's views of them, may reach their memory.

    A graph that has saved a parameter itself looks like a DLPack capsule of that parameter.
    """
    # NumPy's view keeps an ordinary tensor alive, and leaves the storage unresizable.
    has_views = any(type(x) is not Parameter for x in holders)
    if has_views and not holders[0].untyped_storage().resizable():
        return True
    of_graphs = 0
    for x, strangers in zip(holders, _unexplained_references(holders), strict=True):
        if _is_trained(x):
            of_graphs += strangers
        elif strangers:  # as DLPack's capsule is
            return True
    # A view that only a graph has holds the storage once, and its base once.
    unseen = _storage_holders(holders[0]) - len(holders)
    return of_graphs < unseen if trusts_graphs else of_graphs != unseen


def _is_trained(x: Tensor) -> bool:
    return type(x) is Parameter and x.requires_grad and x.is_leaf and version_of(x) is not None


def _unexplained_references(holders: Sequence[Tensor]) -> Iterator[int]:
    """For each, those beyond Python's own, its views' and its gradient accumulator's."""
    bases = [id(x._base) for x in holders if x._is_view()]
    for x in holders:
        explained = 1 + bases.count(id(x))
        if x._use_count() > explained and _is_trained(x):
            # There is no asking whether it has an accumulator, so it is given one meanwhile.
            with torch.inference_mode(False):
                edge = torch.autograd.graph.get_gradient_edge(x)
            strangers = x._use_count() - explained - 1
            del edge
            yield strangers
        else:
            yield x._use_count() - explained
