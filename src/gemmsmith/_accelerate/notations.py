"""Parses a notation that the runtime meets for the first time in one of NumPy's calls."""

from collections.abc import Iterator
from typing import Any

from .. import _runtime
from .._core.contraction.subscripts import Equation, NotationError, parse_einsum, parse_tensordot

# What a key is made of, as in the runtime's equation.c.
_TEXT, _LISTS, _AXES = range(3)
_INT_BIAS, _ELLIPSIS, _SEQUENCE = 64, 128, 129
# NumPy's own limits. It spells lists of labels out as text, in a buffer of a fixed size.
_MAX_LABELS, _MAX_SPELLED = 64, 250


def labels_or_none(key: bytes) -> bytes | None:
    """A signed byte for each axis of the operands and then of the result, or None to decline."""
    form, ndims, rest = key[0], key[2 : 2 + key[1]], key[2 + key[1] :]
    notation = rest if form == _TEXT else _decoded(iter(rest))
    parse = parse_tensordot if form == _AXES else parse_einsum
    equation = _runtime.attempt(NotationError, parse, notation, ndims)
    if not isinstance(equation, Equation):
        return None
    labels = bytes([label % 256 for term in (*equation.inputs, equation.output) for label in term])
    is_too_long = form == _LISTS and len(rest) + 2 * rest.count(_ELLIPSIS) > _MAX_SPELLED
    return None if is_too_long or len(set(labels)) > _MAX_LABELS else labels


def _decoded(tokens: Iterator[int]) -> Any:
    token = next(tokens)
    if token >= _SEQUENCE:
        return tuple([_decoded(tokens) for _ in range(token - _SEQUENCE)])
    return ... if token == _ELLIPSIS else token - _INT_BIAS
