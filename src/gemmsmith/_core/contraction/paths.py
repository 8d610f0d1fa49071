"""Searches for a cheap order of pairs, with opt_einsum.

Each search is bounded by counting and never by a clock, so a network always gets the same path.
"""

from collections.abc import Iterator, Sequence

from ..imports import late_import
from .network import Sizes, volume
from .subscripts import Label

Path = Sequence[Sequence[int]]
Term = frozenset[Label]

_MAX_FOR_EVERY_ORDER = 5  # operands
# The exact search compares each two connected sets of operands. Ten operands have fewer than this,
# and so has a chain or a ring of thirty; sixteen that share one label have 65,535.
_MAX_CONNECTED_SETS = 1024
_MAX_TRIALS = 128
_TRIAL_BUDGET = 1 << 16  # pairs of operands, over all the trials


def quick_path(inputs: list[Term], output: Term, sizes: Sizes) -> Path:
    path: Path = late_import("opt_einsum.paths").auto(inputs, output, dict(sizes), None)
    return path


def thorough_path(inputs: list[Term], output: Term, sizes: Sizes) -> Path:
    """Exact for a network that is small or sparse, and otherwise the best of many tries."""
    paths = late_import("opt_einsum.paths")
    # The exact search raises a limit on cost by multiplying it, and would never get past zero.
    sizes = {label: max(size, 1) for label, size in sizes.items()}
    if len(inputs) <= _MAX_FOR_EVERY_ORDER:
        found = [paths.optimal(inputs, output, sizes)]
    elif _has_few_connected_sets(inputs):
        found = [paths.dynamic_programming(inputs, output, sizes)]
    else:
        found = [quick_path(inputs, output, sizes), *_greedy_trials(inputs, output, sizes)]
    best: Path = min(found, key=lambda path: _multiplications(path, inputs, output, sizes))
    return best


def _has_few_connected_sets(inputs: list[Term]) -> bool:
    """Operands are connected by the labels that they share."""
    neighbours = [{j for j, other in enumerate(inputs) if term & other} for term in inputs]
    found = {frozenset([i]) for i in range(len(inputs))}
    waiting = list(found)
    while waiting and len(found) <= _MAX_CONNECTED_SETS:
        members = waiting.pop()
        larger = {members | {j} for i in members for j in neighbours[i] - members} - found
        found |= larger
        waiting += larger
    return len(found) <= _MAX_CONNECTED_SETS


def _greedy_trials(inputs: list[Term], output: Term, sizes: Sizes) -> Iterator[Path]:
    """opt_einsum's own random search would reseed the program's `random`."""
    random = late_import("random").Random(0)

    def jittered_growth(result: int, left: int, right: int, *_: Term) -> int:
        """In integers, since a size may be too large for a float."""
        return int(result * random.randint(64, 128) - (left + right) * weight)

    for _ in range(min(_MAX_TRIALS, _TRIAL_BUDGET // len(inputs) ** 2)):
        weight = random.randint(0, 256)
        yield late_import("opt_einsum.paths").greedy(inputs, output, sizes, cost_fn=jittered_growth)


def _multiplications(path: Path, inputs: list[Term], output: Term, sizes: Sizes) -> int:
    total, terms = 0, inputs
    for step in path:
        labels = Term().union(*(terms[i] for i in step))
        terms = [term for i, term in enumerate(terms) if i not in step]
        terms.append(labels & output.union(*terms))
        total += volume(labels, sizes)
    return total
