"""Finds a long label along which several steps can run a slice at a time, in the caches."""

from collections.abc import Iterator
from typing import NamedTuple

from ...._core.contraction.network import Network, volume
from ...._core.contraction.pairs import Node
from ...._core.contraction.subscripts import Label
from ...jit.values import ceil_div
from ...machine.model import Machine
from ..request import Request

_MAX_SLICE_BYTES = 16 << 20  # of intermediates, in each thread's scratch
_UNIT = 16  # slices then hold whole vectors


class Slicing(NamedTuple):
    label: Label
    length: int  # of one slice
    saved_bytes: int  # of traffic to memory


def steps_along(root: Node, label: Label) -> Iterator[Node]:
    """The steps below the root whose results have that label, each after those that it reads."""
    for node in root.inputs:
        if node.factors and label in node.labels:
            yield from steps_along(node, label)
            yield node


def slicing_for(root: Node, network: Network, request: Request, itemsize: int) -> Slicing | None:
    labels = dict.fromkeys(label for node in root.inputs if node.factors for label in node.labels)
    found = (_along(label, root, network, request.machine, itemsize) for label in labels)
    worthwhile = (x for x in found if x and (x.saved_bytes > 0 or request.saves_memory))
    # Slices of the result are independent. Slices of a sum have to be added up afterwards.
    return max(worthwhile, key=lambda x: (x.saved_bytes, x.label in root.labels), default=None)


def _along(
    label: Label, root: Node, network: Network, machine: Machine, itemsize: int
) -> Slicing | None:
    def size(node: Node) -> int:
        return volume(node.labels, network.sizes) * itemsize

    tuned, length = machine.tuned.chains, network.sizes[label]
    steps = list(steps_along(root, label))
    intermediates = sum(map(size, steps))
    if intermediates <= tuned.min_l2_share * machine.caches.l2:
        return None
    each = ceil_div(intermediates, length)
    inputs = [node for step in (*steps, root) for node in step.inputs]
    repeated = sum(size(node) for node in (*inputs, root) if label not in node.labels)
    strides = (
        abs(network.terms[x.operand].strides.get(label, 0)) for x in inputs if x.operand is not None
    )
    wanted = max(
        int(tuned.l2_share * machine.caches.l2) // each,
        ceil_div(tuned.over_repeated * repeated, each),
        ceil_div(tuned.min_run_bytes, min(filter(None, strides), default=tuned.min_run_bytes)),
    )
    chosen = min(wanted, _MAX_SLICE_BYTES // each)
    chosen -= chosen % _UNIT * (chosen > _UNIT)
    if chosen < 2 <= length // 2 and 2 * each <= _MAX_SLICE_BYTES:
        chosen = 2  # a label of length one would vanish from the steps
    saved = 2 * intermediates - repeated * (length // max(chosen, 1))
    return Slicing(label, chosen, saved) if 2 <= chosen <= length // 2 else None
