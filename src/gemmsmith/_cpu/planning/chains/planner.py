"""Plans each step of a contraction with the planner of products and sums."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...._core.call import DType
from ...._core.contraction.network import MAX_BYTES, Network, Sizes, Term, volume
from ...._core.contraction.pairs import Node
from ...._core.contraction.subscripts import Label, spelled
from ...._core.contraction.walker import NodeMethod, Walker, at_operands
from ...._core.dtypes import kind_of
from ...._core.operands import OUT, WEIGHTS, A, B, C
from ...jit.values import ceil_div
from ...kernels.abi import ONES, Base
from ...kernels.slices import Place
from ...machine.hardware import LINE
from ...machine.tuned import LONGEST_TASK_CYCLES
from ...schedule.chains import NOWHERE, Stage, in_slices
from ...schedule.division import useful_threads
from ..request import Candidate, Request
from .arrangements import Link
from .options import StepOption, options_for
from .slicing import Slicing, slicing_for, steps_along

_MAX_PARTIAL_BYTES = 32 << 20
_TASKS: Label = 1 << 20  # numbers the partial results of a sliced sum; no axis has this label


class PlannedStep(NamedTuple):
    """How one step is run, and what it was chosen from."""

    title: str
    link: Link
    request: Request
    option: StepOption
    repeats: int = 1

    @property
    def cycles(self) -> float:
        return self.repeats * (self.option.candidate.cycles + self.option.extra_cycles)


# Takes a step's place in the chain, and returns the option to use in place of the best.
Override = Callable[[int, Link, Request], StepOption | None]


class PlannedChain(NamedTuple):
    steps: list[PlannedStep]
    stages: Callable[[], list[Stage]]  # compiles
    workspace_bytes: int
    result: Term

    @property
    def cycles(self) -> float:
        return sum(step.cycles for step in self.steps)


def plan_chain(
    network: Network, root: Node, request: Request, override: Override | None = None
) -> PlannedChain:
    """Raises MemoryError if an intermediate result could not be addressed."""
    if 0 in network.shape:
        result = network.out or Term.dense(network.dtype, network.kept, network.sizes)
        return PlannedChain([], list, 0, result)
    planning = _StepPlanner(network, root, request, override)
    walker = planning.whole.walker
    operands = [
        _Placed(term, NOWHERE._replace(base=Base.FIRST_OPERAND + index))
        for index, term in enumerate(network.terms)
    ]
    result = walker.walk(root, at_operands(operands), lambda node: [planning.method(node)]).term
    if walker.workspace.size > MAX_BYTES:
        raise MemoryError("einsum: the intermediate results are too big for any memory")
    return PlannedChain(
        planning.steps, lambda: [x() for x in walker.steps], walker.workspace.size, result
    )


class _Placed(NamedTuple):
    term: Term
    place: Place


class _StepScope(NamedTuple):
    """Where steps run: once, on all threads, or for each slice, on one."""

    sizes: Sizes
    request: Request
    walker: Walker[Callable[[], Stage]]
    base: Base  # of the walker's workspace
    repeats: int = 1

    def run(self, candidate: Candidate, places: dict[int, Place]) -> None:
        self.walker.steps.append(lambda: Stage(candidate.problem, candidate.work(), places))


class _StepPlanner:
    def __init__(
        self, network: Network, root: Node, request: Request, override: Override | None
    ) -> None:
        self.network, self.root, self.request, self.override = network, root, request, override
        self.steps: list[PlannedStep] = []
        self.whole = _StepScope(network.sizes, request, Walker(LINE), Base.WORKSPACE)
        is_half = kind_of(network.dtype) == "f" and network.dtype.itemsize == 2
        has_intermediates = any(node.factors for node in root.inputs)
        # Halves are rounded once, at the end.
        self.working = np.dtype(np.float32) if is_half and has_intermediates else network.dtype

    def method(self, node: Node) -> NodeMethod[_Placed]:
        """A step's options are ranked by themselves, so the walker is offered only one."""
        step = functools.partial(self._step, node=node, scope=self.whole, target=self._target(node))
        if 0 in self.network.sizes.values():
            return NodeMethod((), lambda inputs: step("zeros", inputs=inputs))
        slicing = slicing_for(node, self.network, self.request, self.working.itemsize)
        if not slicing:
            return NodeMethod(node.inputs, lambda inputs: step(str(node), inputs=inputs))
        sliced = list(steps_along(node, slicing.label))
        reads = [x for y in (*sliced, node) for x in y.inputs if not _is_among(x, sliced)]
        return NodeMethod(reads, functools.partial(self._sliced, node, slicing, reads))

    def _target(self, node: Node) -> tuple[Term | None, Place | None]:
        """The layout and the place that a result must have, if any."""
        is_last = node is self.root
        return (self.network.out, NOWHERE._replace(base=Base.RESULT)) if is_last else (None, None)

    def _step(
        self,
        title: str,
        node: Node,
        inputs: list[_Placed],
        scope: _StepScope,
        target: tuple[Term | None, Place | None] = (None, None),
        *,
        accumulates: bool = False,
        whole_result: bool = False,
    ) -> _Placed:
        """With `whole_result`, a new result has room for every slice, and outlives them."""
        (out, place), home = target, self.whole if whole_result else scope
        values = dict(zip((A, B, WEIGHTS), inputs, strict=False))
        dtype = self.working
        if node is not self.root and all(x.term.dtype.kind != "c" for x in inputs):
            dtype = _real(dtype)
        if len(inputs) == 1 and set(inputs[0].term.strides) - set(node.labels):
            values[B] = _one(_real(dtype))
        a, b, weights = (values[x].term if x in values else None for x in (A, B, WEIGHTS))
        stored = self.network.dtype if node is self.root and not accumulates else dtype
        link = Link(
            a, b, weights, node.labels, scope.sizes, dtype, stored, out, home.sizes, accumulates
        )
        option = self.override(len(self.steps), link, scope.request) if self.override else None
        option = option or options_for(link, scope.request)[0]
        self.steps.append(PlannedStep(title, link, scope.request, option, scope.repeats))

        out, candidate = option.arrangement.out, option.candidate
        if place is None:
            size = volume(node.labels, home.sizes) * out.dtype.itemsize
            place = Place(home.base, home.walker.workspace.take(size, node), 0, 0)
        places = {slot: x.place for slot, x in values.items()} | {OUT: place, C: place}
        if copy := option.copy:
            room = Place(scope.base, scope.walker.workspace.take(copy.size, None), 0, 0)
            scope.run(copy.candidate, {A: places[copy.slot], OUT: room})
            places[copy.slot] = room
        scope.run(candidate, places)
        return _Placed(out, place)

    def _sliced(
        self, root: Node, slicing: Slicing, reads: list[Node], inputs: list[_Placed]
    ) -> _Placed:
        """Runs all the steps between `reads` and `root` on one slice after another."""
        label, length, sizes = slicing.label, slicing.length, self.network.sizes
        count, one_thread = sizes[label] // length, self.request._replace(threads=1)
        each = _StepScope({**sizes, label: length}, one_thread, Walker(LINE), Base.PRIVATE, count)
        is_summed = label not in root.labels
        first_step = len(self.steps)

        def run(scope: _StepScope, start: int, target: tuple[Term | None, Place | None]) -> _Placed:
            pairs = zip(reads, inputs, strict=True)
            given = {id(node): _slice_of(x, label, start, length) for node, x in pairs}
            note = f", {scope.sizes[label]} of {spelled([label])} at a time"

            def methods(node: Node) -> list[NodeMethod[_Placed]]:
                step = functools.partial(self._step, f"{node}{note}", node, scope=scope)
                if node is root:
                    step = functools.partial(
                        step, target=target, accumulates=is_summed, whole_result=True
                    )
                return [NodeMethod(node.inputs, step)]

            return scope.walker.walk(root, lambda node: given.get(id(node)), methods)

        # Planning the first slice settles the result's layout, and so how far apart slices are.
        result = run(each, 0, (None, NOWHERE) if is_summed else self._target(root))
        cycles = sum(step.cycles for step in self.steps[first_step:])
        threads = useful_threads(self.request.machine, cycles, self.request.threads)
        if is_summed:
            # The tasks set the order of the sum, so their number follows from the problem alone.
            size = volume(root.labels, sizes) * result.term.dtype.itemsize
            tasks = min(self.request.machine.tuned.split_k.max_slices, _MAX_PARTIAL_BYTES // size)
        else:
            tasks = threads * self.request.machine.tuned.threads.max_tasks_each
        tasks = min(count, max(tasks, 2, int(cycles / LONGEST_TASK_CYCLES) * (not is_summed)))
        slices_each = ceil_div(count, tasks)
        partials = Node((_TASKS, *root.labels))  # one partial result for each task
        with_tasks = self.whole._replace(sizes={**sizes, _TASKS: ceil_div(count, slices_each)})
        if is_summed:
            result = self._zeroed(partials, result.term, with_tasks)
            place = result.place._replace(per_task=result.term.strides[_TASKS])
        else:
            place = _slice_of(result, label, 0, length).place

        def stage() -> Stage:
            *earlier, last = (make() for make in each.walker.steps)
            last = last._replace(places={**last.places, OUT: place, C: place})
            private_bytes = each.walker.workspace.size
            return in_slices([*earlier, last], count, slices_each, private_bytes, threads)

        self.whole.walker.steps.append(stage)
        if rest := sizes[label] - count * length:
            tail = self.whole._replace(sizes={**sizes, label: rest})
            run(tail, count * length, _slice_of(result, label, count * length, length))
        if not is_summed:
            return result
        self.whole.walker.workspace.release(reads)  # now, so that the total can take their room
        title = f"the sum of {with_tasks.sizes[_TASKS]} partial results"
        total = self._step(title, root, [result], with_tasks, self._target(root))
        self.whole.walker.workspace.release([partials])
        return total

    def _zeroed(self, partials: Node, one: Term, scope: _StepScope) -> _Placed:
        """`one` is the layout of a single task's partial result."""
        size = volume(partials.labels[1:], scope.sizes) * one.dtype.itemsize
        term = one._replace(strides={_TASKS: size, **one.strides})
        offset = scope.walker.workspace.take(scope.sizes[_TASKS] * size, partials)
        return self._step("zeros", partials, [], scope, (term, Place(scope.base, offset, 0, 0)))


def _is_among(node: Node, nodes: list[Node]) -> bool:
    return any(node is x for x in nodes)


def _slice_of(value: _Placed, label: Label, start: int, length: int) -> _Placed:
    stride, place = value.term.strides.get(label, 0), value.place
    moved = place._replace(offset=place.offset + start * stride, per_slice=length * stride)
    return value._replace(place=moved)


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _one(dtype: DType) -> _Placed:
    """A sum over some labels is a product with this."""
    index = ONES.index(int.from_bytes(np.ones(1, dtype).tobytes(), "little"))
    return _Placed(Term(dtype, {}), NOWHERE._replace(base=Base.ONES, offset=8 * index))
