"""Turns a tree of pairs into a list of steps, for any back end.

The back end says in which ways a node can be computed, and what a step costs. The walker puts each
step after those that it reads, keeps the cheapest way, and frees a result once it has been read.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from .pairs import Node
from .workspace import Workspace

_Step = TypeVar("_Step")
_Result = TypeVar("_Result")  # a back end's record of a computed node


class NodeMethod(NamedTuple, Generic[_Result]):
    """One way to compute a node."""

    reads: Sequence[Node]  # its inputs, or deeper nodes if it fuses several pairs
    compute: Callable[[list[_Result]], _Result]  # takes their results, and adds the walker's steps


class Walker(Generic[_Step]):
    def __init__(self, alignment: int = 1, cost: Callable[[_Step], float] = lambda _: 0) -> None:
        self.steps: list[_Step] = []
        self.workspace, self._cost = Workspace(alignment), cost

    def walk(
        self,
        node: Node,
        given: Callable[[Node], _Result | None],
        methods: Callable[[Node], Iterable[NodeMethod[_Result]]],
    ) -> _Result:
        """Stops at the nodes whose results are `given`, and leaves their memory alone.

        Every method is tried, so where there are several they may change nothing but this walker.
        Among methods that cost as much, the first wins.
        """
        if (result := given(node)) is not None:
            return result
        start, outcomes = (self.steps, self.workspace), []
        for reads, alike in itertools.groupby(methods(node), key=lambda x: x.reads):
            self._restore(*start)
            inputs = [self.walk(x, given, methods) for x in reads]
            after_inputs = self.steps, self.workspace
            for method in alike:
                self._restore(*after_inputs)
                result = method.compute(inputs)
                self.workspace.release([None, *(x for x in reads if given(x) is None)])
                outcomes.append((result, self.steps, self.workspace))
        result, self.steps, self.workspace = min(outcomes, key=lambda x: sum(map(self._cost, x[1])))
        return result

    def _restore(self, steps: list[_Step], workspace: Workspace) -> None:
        """Works on copies, so that the same state can be restored again."""
        self.steps, self.workspace = steps.copy(), copy.copy(workspace)


def at_operands(results: Sequence[_Result]) -> Callable[[Node], _Result | None]:
    """For a walk of the whole tree. `results` has one entry for each operand."""
    return lambda node: None if node.operand is None else results[node.operand]
