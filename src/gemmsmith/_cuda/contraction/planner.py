"""From a call of einsum or tensordot to a program."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..._core.call import Array, Call
from ..._core.contraction.network import Network, is_view, network_of
from ..._core.contraction.pairs import Node, tree_of
from ..._core.contraction.spec import Spec
from ..._core.dtypes import is_same_kind_cast
from ..._core.tuning_file import Choice
from ..._interop import tensors
from ..._interop.conversion import as_dtype
from .. import saved
from ..algorithms import NAMES, dot, elementwise, nest
from ..commands import Candidate, CommandList, DeviceRequest
from ..libraries import PYTORCH, Library
from ..passes import add_one
from ..planner import choose, require_readable
from ..program import LaunchSchedule, Placement, Program
from .chain import DeviceChain, DeviceLink

_ANY_INPUT = 1  # as the C entry reports an overlap with `out`
_UNWANTED_SECONDS = 1e6
_MakeChain = Callable[..., DeviceChain]


def program_for(call: Call, placement: Placement) -> Program:
    library, request, aliases = placement
    network = _checked_network(call, placement)
    root = tree_of(network, Spec.from_runtime(call.spec).optimize)
    if is_view(call, network) and not network.terms[0].is_conjugated:
        view = functools.partial(_view, library, network.result(network.terms[0]))
        return Program(_ViewSchedule, request, view)
    key = saved.network_key(network, root, request)
    request = saved.with_saved_choice(request, key)
    make_chain = functools.partial(_chain, network, root, aliases)
    with request.device.current():
        chain = make_chain(request)
    result = network.result(chain.result)
    new_result = None if call.out else library.allocator(result)
    return Program(
        functools.partial(_ChainSchedule, make_chain, chain, result), request, new_result, key
    )


def _checked_network(call: Call, placement: Placement) -> Network:
    function, dtype = call.kind, Spec.from_runtime(call.spec).dtype
    if dtype is not None:
        call = call._replace(spec=Spec.from_runtime(call.spec)._replace(dtype=as_dtype(dtype)))
    elif placement.library is PYTORCH:
        tensors.require_same_dtype(function, {tensors.torch_dtype(x.dtype) for x in call.inputs})
    network = network_of(call)
    inputs = [(f"operand {index}", array) for index, array in enumerate(call.inputs)]
    require_readable(function, network.dtype, [*inputs, ("out", call.out)], placement.request)
    casts = [(x.dtype, network.dtype) for x in call.inputs if not is_view(call, network)]
    for source, target in casts + ([(network.dtype, call.out.dtype)] if call.out else []):
        if not is_same_kind_cast(source, target):
            raise TypeError(
                f"{function}: on a GPU, {source} is not cast to {target}; convert the array first"
            )
    return network


def _view(library: Library, layout: Array, operand: Any) -> tuple[Any, int]:
    return library.view(operand, layout), 0


class _ViewSchedule(LaunchSchedule):
    def __init__(self, request: DeviceRequest) -> None:
        super().__init__(request, result=None, hazards=0)

    @property
    def algorithm(self) -> str:
        return "view"

    @property
    def seconds(self) -> float:
        return 0

    def algorithms(self) -> list[str]:
        return [self.algorithm]

    def build(self, commands: CommandList) -> None:
        commands.notes.append("There is nothing to sum, so the result is a view.")

    build_apart = build


class _ChainSchedule(LaunchSchedule):
    def __init__(
        self, make_chain: _MakeChain, chain: DeviceChain, result: Array, request: DeviceRequest
    ) -> None:
        super().__init__(request, result, _ANY_INPUT)
        self._chain, self._make_chain = chain, make_chain

    @property
    def algorithm(self) -> str:
        """That of the costliest step, or the one that is asked for if any step takes it."""
        wanted = self.request.choice.algorithm
        best = max(
            self._steps(self._chain), key=lambda x: (x.name == wanted, x.seconds), default=None
        )
        return best.name if best else elementwise.NAME

    @property
    def seconds(self) -> float:
        return sum(x.seconds for x in self._steps(self._chain))

    def algorithms(self) -> list[str]:
        """Those that would run a step, other than a copy beside a product, if they were asked."""
        names = []
        for name in NAMES:
            request = self.request._replace(choice=Choice(name, ""))
            links = self._make_chain(request).links
            products = [x for x in links if x.problem.b or x.tree]
            if any(
                (x := _candidate(link, request)) and x.name == name for link in products or links
            ):
                names.append(name)
        return names or [self.algorithm]

    def _steps(self, chain: DeviceChain) -> list[Candidate]:
        return [x for link in chain.links if (x := _candidate(link, self.request))]

    def build(self, commands: CommandList) -> None:
        self._add_chain(commands, self._chain)

    def build_apart(self, commands: CommandList) -> None:
        self._add_chain(commands, self._make_chain(self.request, is_apart=True))

    def _add_chain(self, commands: CommandList, chain: DeviceChain) -> None:
        commands.reserve(chain.scratch_bytes)
        for number, (link, step) in enumerate(zip(chain.links, self._steps(chain), strict=True), 1):
            start = len(commands.notes)
            with commands.with_slots(link.addresses):
                step.build(commands)
            title = f"Step {number}: {link.title}, by algorithm {step.name}"
            commands.notes[start:] = [title, *(f"  {note}" for note in commands.notes[start:])]


def _chain(
    network: Network,
    root: Node,
    aliases: tuple[int, ...],
    request: DeviceRequest,
    is_apart: bool = False,
) -> DeviceChain:
    wanted = request.choice.algorithm

    def cost(link: DeviceLink) -> float:
        if not (step := _candidate(link, request)):
            return math.inf
        # A nest stands in for other algorithms' steps, so asking for one of them rules it out.
        is_unwanted = wanted and bool(link.tree) != (wanted == nest.NAME)
        return step.seconds + (_UNWANTED_SECONDS if is_unwanted else 0)

    return DeviceChain(network, root, aliases, cost, is_apart)


def _candidate(link: DeviceLink, request: DeviceRequest) -> Candidate | None:
    """None for a nest that no box fits."""
    problem = link.problem
    with CommandList(request).with_slots(link.addresses) as own:
        if link.tree:
            return nest.of_tree(problem, link.tree, own)
        if link.multiplies_by_one and problem.dtype.kind == "c":
            # cuBLAS would multiply by 1+0j, which turns an infinity into NaN.
            return dot.candidate(problem, own)
        chosen = choose(problem, own)
    return (
        chosen._replace(build=lambda commands: add_one(commands, problem))
        if link.makes_one
        else chosen
    )
