"""Rewrites an einsum's equation, for its gradients and for a batch."""

import string
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._core.contraction.subscripts import of_einsum


class Letters(NamedTuple):
    """An equation with an explicit output, and a letter for every axis."""

    inputs: list[str]
    output: str

    @classmethod
    def of(cls, equation: str, ndims: Sequence[int]) -> "Letters":
        if sums_ellipsis(equation):
            inputs, output = of_einsum(f"{equation}...", ndims)
            output = tuple(label for label in output if label >= 0)
        else:
            inputs, output = of_einsum(equation, ndims)
        labels = dict.fromkeys(label for term in inputs for label in term)
        if len(labels) >= len(string.ascii_letters):  # one is kept for a batch
            raise ValueError(f"einsum: {equation!r} has {len(labels)} axes, which is too many")
        letters = dict(zip(labels, string.ascii_letters[1:], strict=False))
        *terms, result = ("".join(letters[x] for x in term) for term in (*inputs, output))
        return cls(terms, result)

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"

    def batched(self, dims: Sequence[int | None]) -> "Letters":
        """With one more axis, at those places in the operands, and first in the result."""
        pairs = zip(self.inputs, dims, strict=True)
        return Letters(
            [x if i is None else f"{x[:i]}a{x[i:]}" for x, i in pairs], f"a{self.output}"
        )

    def for_gradient(self, place: int, shape: Sequence[int]) -> "Letters":
        """From the result's gradient and the other operands, to the axes that they determine."""
        inputs = [self.output, *self.inputs[:place], *self.inputs[place + 1 :]]
        sizes = dict(zip(self.inputs[place], shape, strict=True))
        kept = (x for x, size in sizes.items() if size != 1 and x in "".join(inputs))
        return Letters(inputs, "".join(kept))


def sums_ellipsis(equation: str) -> bool:
    """PyTorch sums over an ellipsis that the output leaves out, where NumPy refuses."""
    inputs, arrow, output = equation.partition("->")
    return bool(arrow) and "..." in inputs and "..." not in output


def spread(core: torch.Tensor, letters: str, term: str, shape: Sequence[int]) -> torch.Tensor:
    """A gradient over `letters`, repeated along the term's other axes and put on its diagonals."""
    if letters == term and core.shape == shape:
        return core
    for axis, letter in enumerate(term):
        if letter not in letters or term.index(letter) < axis:
            core = core.unsqueeze(axis)
    core = core.expand(shape)
    for axis, letter in enumerate(term):
        if (first := term.index(letter)) < axis:
            sides = [shape[i] if i in (first, axis) else 1 for i in range(len(term))]
            diagonal = torch.eye(shape[axis], dtype=torch.bool, device=core.device)
            core = torch.where(diagonal.reshape(sides), core, 0)
    return core
