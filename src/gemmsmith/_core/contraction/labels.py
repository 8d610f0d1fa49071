"""Sorts a step's labels into those that could make a product's stack, rows, columns and depth."""

from collections.abc import Iterable, Sequence

from .network import Sizes, Term, volume
from .subscripts import Label, Labels


def summed_labels(inputs: Iterable[Term], kept: Labels) -> list[Label]:
    labels = dict.fromkeys(label for term in inputs for label in term.strides)
    return [label for label in labels if label not in kept]


def own_labels(factor: Term, other: Term, kept: Labels) -> list[Label]:
    """Those that the result has from this factor alone."""
    return [label for label in kept if label in factor.strides and label not in other.strides]


def ordered_like_largest(
    labels: Sequence[Label], inputs: Iterable[Term], sizes: Sizes
) -> list[Label]:
    """In their own order, except that those of the largest input are in its storage order."""
    largest = max(inputs, key=lambda term: volume(term.strides, sizes), default=None)
    if largest is None:
        return list(labels)
    own = iter(largest.by_stride(label for label in labels if label in largest.strides))
    return [next(own) if label in largest.strides else label for label in labels]


def merging_runs(
    slowest_first: Iterable[Label], terms: Sequence[Term], sizes: Sizes
) -> list[list[Label]]:
    """Splits the labels wherever one stride stops describing them in any of the terms."""
    runs: list[list[Label]] = []
    for label in slowest_first:
        if runs and all(
            x.strides.get(runs[-1][-1], 0) == x.strides.get(label, 0) * sizes[label] for x in terms
        ):
            runs[-1].append(label)
        else:
            runs.append([label])
    return runs
