"""From a call of einsum or tensordot to a program."""

import functools
from collections.abc import Callable
from typing import Any

from ..._core.call import Array
from ..._core.contraction.call import Contraction
from ..._core.contraction.network import Network, is_view, network_of
from ..._core.contraction.pairs import tree_of
from ..._core.dtypes import is_same_kind_cast
from ..._core.problem import Problem
from ..._interop import tensors
from ..._interop.conversion import as_dtype
from ..draft import Draft, Request
from ..libraries import PYTORCH, Library
from ..passes import add_one, add_sum
from ..planner import candidates, choose, require_readable
from ..program import Placement, Program, Schedule
from .chain import Chain, Link

_ANY_INPUT = 1  # as the C entry reports an overlap with `out`


def program_for(call: Contraction, placement: Placement, algorithm: str | None = None) -> Program:
    library, request, twins = placement
    network = _checked_network(call, placement)
    root = tree_of(network, call.spec.optimize)
    if is_view(call, network) and not network.terms[0].is_conjugated:
        view = functools.partial(_view, library, network.result(network.terms[0]))
        return Program(_View, request, algorithm, view)
    chain = Chain(network, root, twins)
    result = network.result(chain.result)
    apart = functools.partial(Chain, network, root, twins, is_apart=True)
    new_result = None if call.out else library.allocator(result)
    return Program(functools.partial(_Linked, chain, apart, result), request, algorithm, new_result)


def _checked_network(call: Contraction, placement: Placement) -> Network:
    function, dtype = call.spec.function, call.spec.dtype
    if dtype is not None:
        call = call._replace(spec=call.spec._replace(dtype=as_dtype(dtype)))
    elif placement.library is PYTORCH:
        tensors.require_same_dtype(function, {tensors.torch_dtype(x.dtype) for x in call.arrays})
    network = network_of(call)
    inputs = [(f"operand {index}", array) for index, array in enumerate(call.arrays)]
    require_readable(function, network.dtype, [*inputs, ("out", call.out)], placement.request)
    casts = [(x.dtype, network.dtype) for x in call.arrays if not is_view(call, network)]
    for source, target in casts + ([(network.dtype, call.out.dtype)] if call.out else []):
        if not is_same_kind_cast(source, target):
            raise TypeError(
                f"{function}: on a GPU, {source} is not cast to {target}; convert the array first"
            )
    return network


def _view(library: Library, layout: Array, operand: Any) -> tuple[Any, int]:
    return library.view(operand, layout), 0


class _View(Schedule):
    def __init__(self, request: Request, forced: str | None) -> None:
        super().__init__(request, forced, result=None, hazards=0)

    @property
    def algorithm(self) -> str:
        return "view"

    def algorithms(self) -> list[str]:
        return [self.algorithm]

    def build(self, draft: Draft) -> None:
        draft.notes.append("There is nothing to sum, so the result is a view.")

    build_apart = build


class _Linked(Schedule):
    def __init__(
        self,
        chain: Chain,
        make_apart: Callable[[], Chain],
        result: Array,
        request: Request,
        forced: str | None,
    ) -> None:
        super().__init__(request, forced, result, _ANY_INPUT)
        self._chain, self._make_apart = chain, make_apart

    @property
    def algorithm(self) -> str:
        """That of the largest product, or the forced one if any step takes it."""
        chosen = [choose(*product, self.forced).name for product in self._products()]
        return self.forced if self.forced in chosen else next(iter(chosen), "elementwise")

    def algorithms(self) -> list[str]:
        names = [x.name for product in self._products() for x in candidates(*product)]
        return list(dict.fromkeys(names)) or [self.algorithm]

    def _products(self) -> list[tuple[Problem, Request]]:
        """The largest first."""
        draft, found = Draft(self.request), []
        for link in self._chain.links:
            with draft.with_slots(link.addresses) as request:
                found += [(link.problem, request)] * bool(link.problem.b)
        return sorted(found, key=lambda x: -x[0].count * x[0].m * x[0].n * x[0].k)

    def build(self, draft: Draft) -> None:
        self._add_chain(draft, self._chain)

    def build_apart(self, draft: Draft) -> None:
        self._add_chain(draft, self._make_apart())

    def _add_chain(self, draft: Draft, chain: Chain) -> None:
        draft.reserve(chain.scratch_bytes)
        for number, link in enumerate(chain.links, 1):
            start = len(draft.notes)
            name = self._add_link(draft, link)
            details = [f"  {note}" for note in draft.notes[start:]]
            draft.notes[start:] = [f"Step {number}: {link.title}, by algorithm {name}", *details]

    def _add_link(self, draft: Draft, link: Link) -> str:
        problem = link.problem
        with draft.with_slots(link.addresses) as request:
            if problem.b:
                chosen = choose(problem, request, self.forced)
                chosen.build(draft)
                return chosen.name
            (add_one if link.makes_one else add_sum)(draft, problem)
            return "elementwise"
