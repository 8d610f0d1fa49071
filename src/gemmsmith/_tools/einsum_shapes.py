"""A contraction as people type it, such as `einsum ijk,kl->ijl i=100 jk=20 l=8 float32`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core.call import Array, Call
from .._core.contraction.network import Network, network_of, volume
from .._core.contraction.pairs import Node, tree_of
from .._core.contraction.subscripts import of_einsum
from .words import Sizes, parse_dtype, parse_size

_KEYWORD = re.compile(r"(?:\w+\.)?einsum\b[\s:(]*", re.I)
_TERMS = r"[A-Za-z.]*+(?:\s*+,\s*+[A-Za-z.]*+)*+"
# i=8, jk=8 or j=k=8. A comma or a space before three digits groups thousands.
_LENGTH = re.compile(r"\b((?:[A-Za-z]++\s*+[=:]\s*+)++)([^\s,;()]*(?:[, ]\d{3}\b)*)")
_EXAMPLE = "as in 'einsum ij,jk->ik i=100 jk=20'"


class Cost(NamedTuple):
    """Of one pair."""

    multiply_adds: int
    elements: int  # of its result


class EinsumShape(NamedTuple):
    """`layout` has a letter for each operand. The planner lays out the result."""

    subscripts: str  # letters only, with the output spelled out
    lengths: tuple[tuple[str, int], ...]  # by letter
    dtype: str
    layout: str

    @property
    def inputs(self) -> list[Sizes]:
        return [self._sizes(term) for term in self.subscripts.partition("->")[0].split(",")]

    def result(self) -> Sizes:
        return self._sizes(self.subscripts.partition("->")[2])

    @property
    def is_view(self) -> bool:
        """Whether einsum would do no work unless it had an `out` to fill."""
        inputs, _, output = self.subscripts.partition("->")
        return set(inputs) == set(output)

    def costs(self) -> list[Cost]:
        """An empty axis counts as one."""
        filled = [tuple(max(size, 1) for size in sizes) for sizes in self.inputs]
        arrays = tuple(Array(np.dtype(np.uint8), x, (0,) * len(x)) for x in filled)
        network = network_of(Call("einsum", arrays, spec=self.subscripts))
        return list(_costs(tree_of(network, True), network))

    def _sizes(self, term: str) -> Sizes:
        return tuple(map(dict(self.lengths).__getitem__, term))

    def __str__(self) -> str:
        letters: dict[int, str] = {}
        for letter, length in self.lengths:
            letters[length] = letters.get(length, "") + letter
        lengths = (f"{group}={length}" for length, group in letters.items())
        layout = [self.layout] * (set(self.layout) != {"N"})
        return " ".join([self.dtype, "einsum", self.subscripts, *lengths, *layout])


def _costs(root: Node, network: Network) -> Iterator[Cost]:
    waiting = [root]
    for node in waiting:
        labels = {label for x in node.inputs for label in x.labels}
        yield Cost(volume(labels, network.sizes), volume(node.labels, network.sizes))
        waiting += [x for x in node.inputs if x.factors]


def is_einsum(text: str) -> bool:
    return any(mark in text.lower() for mark in ("einsum", "->", "\N{RIGHTWARDS ARROW}"))


def parse_einsum(text: str, dtype: str | None, layout: str | None) -> EinsumShape:
    """Labels keep their case. Raises ValueError."""
    text = re.sub("['\"\u2018\u2019\u201c\u201d]", " ", text.replace("\N{RIGHTWARDS ARROW}", "->"))
    text = re.sub(r"\b(dtype|layout)\s*[=:]", ";", text.replace("**", "^"), flags=re.I)
    text = re.sub(r"(?<=\d[eE])\+", "", _KEYWORD.sub(";\0", text))
    given = [
        (letter, parse_size(size.lower()))
        for letters, size in _LENGTH.findall(text)
        for letter in re.findall("[A-Za-z]", letters)
    ]
    subscripts, rest = _split(_LENGTH.sub(";", text))
    terms = subscripts.partition("->")[0].split(",")
    equation = of_einsum(subscripts, [len(term) for term in terms])

    rest = re.sub(
        r"[(\[]([\d,\s]+)[)\]]", lambda x: f" {'x'.join(re.findall('[0-9]+', x[1]))} ", rest
    )
    rest = re.sub(r"(?<=\d)\s*[xX*\N{MULTIPLICATION SIGN}]\s*(?=\d)", "x", rest)
    words = re.findall(r"[^\s,;()\0]+", rest)
    given += _of_operands(terms, [word for word in words if word[0].isdigit()])
    names = [word for word in words if not word[0].isdigit()]
    layouts = {word.upper() for word in names if _is_layout(word)}
    dtypes = {parse_dtype(word).name for word in names if not _is_layout(word)}
    if len(layouts) > 1 or len(dtypes) > 1:
        raise ValueError(f"it names more than one {'dtype' if len(dtypes) > 1 else 'layout'}")
    layout = re.sub(r"[\s,]", "", next(iter(layouts), layout) or "N" * len(terms)).upper()
    if not _is_layout(layout) or len(layout) != len(terms):
        raise ValueError(
            f"layout {layout!r} should have N, T or C for each of {len(terms)} operand(s)"
        )
    name = next(iter(dtypes), None) or parse_dtype(dtype or "float64").name
    return EinsumShape(str(equation), _lengths("".join(terms), given), name, layout)


def _split(text: str) -> tuple[str, str]:
    """The subscripts, and all else. A NUL stands where the word einsum stood."""
    if re.search(r"-(\s|;|$)", text):
        raise ValueError("the arrow lacks its '>'; in a shell, put the shape in quotes")
    found = re.search(rf"({_TERMS})\s*->(\s*)([A-Za-z.]*+(?!\d))?", text)
    if found:
        inputs, output, end = found[1], found[3] or "", found.end()
        if found[2] and not set(output) <= set(inputs) and _is_word(output):
            output, end = "", found.start(3)  # the result is a scalar
        subscripts = f"{inputs}->{output}"
    elif found := re.search(rf"\0\s*(?=[A-Za-z.])({_TERMS})(?!\d)", text):
        subscripts, end = found[1].rstrip(", \t"), found.end()
    else:
        raise ValueError(f"the subscripts are missing; give them {_EXAMPLE}")
    if "." in subscripts:
        raise ValueError("an ellipsis has no lengths; give each of its axes a letter")
    return re.sub(r"\s", "", subscripts), f"{text[: found.start()]};{text[end:]}"


def _is_layout(word: str) -> bool:
    return bool(re.fullmatch("[NTC]+", word, re.I))


def _is_word(word: str) -> bool:
    """Whether it is a layout or a dtype."""
    try:
        return _is_layout(word) or parse_dtype(word).itemsize > 0
    except ValueError:
        return False


def _of_operands(terms: list[str], shapes: list[str]) -> Iterator[tuple[str, int]]:
    """The lengths in shapes such as 100x20, one for each operand that has axes."""
    terms = [term for term in terms if term and shapes]
    if len(shapes) != len(terms):
        raise ValueError(f"it has {len(terms)} operand(s), but the shapes {', '.join(shapes)}")
    for term, shape in zip(terms, shapes, strict=True):
        sizes = shape.lower().split("x")
        if len(sizes) != len(term):
            raise ValueError(f"the shape {shape} does not fit the subscripts {term!r}")
        yield from zip(term, map(parse_size, sizes), strict=True)


def _lengths(letters: str, given: list[tuple[str, int]]) -> tuple[tuple[str, int], ...]:
    lengths: dict[str, int] = {}
    for letter, length in given:
        if letter not in letters:
            raise ValueError(f"label {letter!r} has a length, but no operand has that label")
        if lengths.setdefault(letter, length) != length:
            raise ValueError(f"label {letter!r} has two lengths, {lengths[letter]} and {length}")
    if missing := next((letter for letter in letters if letter not in lengths), None):
        raise ValueError(f"label {missing!r} has no length; give each one, {_EXAMPLE}")
    return tuple(sorted(lengths.items()))
