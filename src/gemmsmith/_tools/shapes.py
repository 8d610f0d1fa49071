"""One call's function, shapes, dtype and layout: as people type it, and as lines of a file."""

import contextlib
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .._core.call import Array, Call
from .._core.files import write_whole
from .._core.lowering import lower
from .einsum_shapes import EinsumShape, is_einsum, parse_einsum
from .shape_tables import COMMENT, Header, declared_delimiter
from .words import Sizes, parse_dtype, parse_size

FILE_VERSION = 2  # the first with contractions

MAX_AXES = 64  # NumPy's own limit
MAX_SHAPE_CHARACTERS = 4096
MAX_FILE_CHARACTERS = 64 << 20
MAX_FILE_LINES = 1_000_000

_FUNCTIONS = {"matmul": "matmul", "gemm": "matmul", "gram": "gram", "add": "add", "geam": "add"}
_OPERATORS = {"matmul": "@", "add": "+"}
_WORD = re.compile(r"(?<![\w.])(?![mnk]\s*[=:]|x[\d\W]|x$|by\b)[a-z][\w.]*")
_SIZES = re.compile(r"\d\s*[x*,;@]\s*\d+\s*[x*,;@]|\bm\b.*\bk\b|->")  # no title has these
_MAX_TITLE_LINES = 20
_EXAMPLES = "MxNxK as in 1000x500x64, or the operands as in '1000x64 @ 64x500'"


class Shape(NamedTuple):
    """`layout` has a letter for each input and then, unless it is row-major, for the result.

    N is row-major, T column-major (a transpose), and C column-major and conjugated (an adjoint).
    """

    function: str  # matmul, gram or add
    a: Sizes
    b: Sizes  # empty for gram
    dtype: str = "float64"
    layout: str = "NN"

    @classmethod
    def product(
        cls, m: int, n: int, k: int, dtype: str = "float64", layout: str = "NN", batch: Sizes = ()
    ) -> Self:
        return cls("matmul", (*batch, m, k), (*batch, k, n), dtype, layout)

    @property
    def inputs(self) -> list[Sizes]:
        return [self.a, self.b] if self.b else [self.a]

    def result(self) -> Sizes:
        """Raises ValueError if the operands do not fit together."""
        dtype = np.dtype(np.uint8)
        a, b = (Array(dtype, x, (0,) * len(x)) if x else None for x in (self.a, self.b))
        return lower(Call(self.function, (a, b, None, None, None))).result.shape

    def flops(self) -> int:
        """Of a `matmul`: two for each real multiply-add, and eight for each complex one."""
        return (8 if "complex" in self.dtype else 2) * math.prod(self.result()) * self.a[-1]

    def __str__(self) -> str:
        if self.function == "gram":
            return f"{self.dtype} gram {spelled(self.a)} {self.layout}"
        operator = _OPERATORS[self.function]
        return f"{self.dtype} {spelled(self.a)} {operator} {spelled(self.b)} {self.layout}"


AnyShape = Shape | EinsumShape


def spelled(sizes: Sizes) -> str:
    return "x".join(map(str, sizes))


def parse(text: str, *, dtype: str | None = None, layout: str | None = None) -> Shape:
    """A product or a sum. `dtype` and `layout` serve where the text names none."""
    with _reading(text) as plain:
        return _parse(plain.lower(), dtype, layout)


def parse_any(text: str, *, dtype: str | None = None, layout: str | None = None) -> AnyShape:
    """As `parse`, but it may be a contraction too. Raises ValueError."""
    with _reading(text) as plain:
        if not is_einsum(plain):
            return _parse(plain.lower(), dtype, layout)
        shape = parse_einsum(plain, dtype, layout)
        _require_few_axes(shape.inputs)
        return shape


@contextlib.contextmanager
def _reading(text: str) -> Iterator[str]:
    _require_short(text)
    try:
        yield unicodedata.normalize("NFKC", text)
    except ValueError as error:
        raise ValueError(f"cannot read the shape {text.strip()!r}: {error}") from None


def _require_few_axes(inputs: list[Sizes]) -> None:
    if (axes := max(map(len, inputs))) > MAX_AXES:
        raise ValueError(f"an operand has {axes} axes, and the limit is {MAX_AXES}")


def _require_short(text: str) -> None:
    if len(text) > MAX_SHAPE_CHARACTERS:
        raise ValueError(
            f"a shape may have {MAX_SHAPE_CHARACTERS} characters, but the one that begins "
            f"{text[:20]!r} has {len(text):,}"
        )


def _parse(text: str, dtype: str | None, layout: str | None) -> Shape:
    text = re.sub(r"\b(dtype|layout|shape)\s*[=:]", " ", text)
    text = re.sub(r"(?<=\de)\+", "", text)  # 1e+06 is no sum
    words: dict[str, str] = {}
    for word in _WORD.findall(text):
        if word in _FUNCTIONS:
            kind, meaning = "function", _FUNCTIONS[word]
        elif re.fullmatch("[ntc]{1,3}", word):
            kind, meaning = "layout", word
        else:
            kind, meaning = "dtype", parse_dtype(word).name
        if words.setdefault(kind, meaning) != meaning:
            raise ValueError(f"it names more than one {kind}")

    text = _WORD.sub(" ", text)
    implied = next((name for name, operator in _OPERATORS.items() if operator in text), None)
    function = words.get("function", implied or "matmul")
    if implied not in (None, function):
        raise ValueError(f"{function} does not go with {_OPERATORS[implied]}")
    a, b = _operands(function, re.split("[@+]", text))
    _require_few_axes([a, b])
    name = words.get("dtype") or parse_dtype(dtype or "float64").name
    shape = Shape(function, a, b, name, _layout(words.get("layout", layout), 2 if b else 1))
    shape.result()
    return shape


def _operands(function: str, parts: list[str]) -> tuple[Sizes, Sizes]:
    if len(parts) > 2:
        raise ValueError("it has more than two operands")
    if len(parts) == 2:
        return _sizes(parts[0]), _sizes(parts[1])
    sizes = _named_sizes(parts[0]) if function == "matmul" else None
    sizes = sizes or _sizes(parts[0])
    if function != "matmul":
        sizes = sizes * 2 if len(sizes) == 1 else sizes
        return sizes, sizes if function == "add" else ()
    if len(sizes) == 2:
        raise ValueError(f"a product has three sizes; give {_EXAMPLES}")
    *batch, m, n, k = sizes * 3 if len(sizes) == 1 else sizes
    return (*batch, m, k), (*batch, k, n)


def _named_sizes(text: str) -> Sizes | None:
    before, *pairs = re.split(r"\b([mnk])\s*[=:]", text)
    if not pairs:
        return None
    if sorted(pairs[::2]) != ["k", "m", "n"] or re.search(r"\w", before):
        raise ValueError("name each of m, n and k once")
    values = dict(zip(pairs[::2], pairs[1::2], strict=True))
    return tuple(parse_size(values[name].strip(" \t,;()[]")) for name in "mnk")


def _sizes(text: str) -> Sizes:
    text = re.sub(r"""[()\[\]'"]""", " ", text.replace("**", "^")).strip(" \t,;")
    if not text:
        raise ValueError(f"sizes are missing; give {_EXAMPLES}")
    # With a sign between the sizes, a comma or space can only be grouping thousands.
    parts = re.split(r"[x*\N{MULTIPLICATION SIGN}]|by", text)
    return tuple(map(parse_size, parts if len(parts) > 1 else re.split(r"\s*[,;]\s*|\s+", text)))


def _layout(text: str | None, inputs: int) -> str:
    letters = re.sub(r"[\s,]", "", text or "N" * inputs).upper()
    if not re.fullmatch(f"[NTC]{{{inputs}}}[NT]?", letters):
        raise ValueError(
            f"layout {letters!r} should have N, T or C for each of {inputs} input(s), "
            "and may add N or T for the result"
        )
    return letters[:inputs] + letters[inputs:].replace("N", "")


def save(path: str | os.PathLike[str], shapes: Iterable[AnyShape]) -> None:
    """A file without contractions stays at version 1, which every release reads."""
    distinct = dict.fromkeys(shapes)
    version = FILE_VERSION if any(isinstance(x, EinsumShape) for x in distinct) else 1
    lines = [f"# gemmsmith shapes, version {version}", *map(str, distinct)]
    write_whole(Path(path), "".join(f"{line}\n" for line in lines).encode())


def load(
    path: str | os.PathLike[str], *, dtype: str | None = None, layout: str | None = None
) -> list[AnyShape]:
    """One shape a line, or a table; `#` starts a comment. Raises OSError or ValueError."""
    return list(dict.fromkeys(read(path, dtype=dtype, layout=layout)))


def read(
    path: str | os.PathLike[str], *, dtype: str | None = None, layout: str | None = None
) -> Iterator[AnyShape]:
    """As `load`, but a line is parsed only when it is reached, and shapes may repeat."""
    header, delimiter = None, ""
    seen: set[str] = set()  # rows since the last header
    title: ValueError | None = None  # what is wrong with the first lines, unless a table follows
    lines = enumerate(_lines(path), 1)
    for number, line in lines:
        entry = COMMENT.sub("", line)
        # A spreadsheet's empty row keeps its commas.
        is_blank = re.fullmatch(r'[\s,;|"]*', entry)
        if line in seen or (is_blank and not line.startswith(("#,", "#;", "#\t", "#|"))):
            continue
        shape = None
        try:
            _require_short(line if is_blank else entry)
            if declared := declared_delimiter(line):
                delimiter = declared
            elif is_einsum(entry) and not (header and header.has_row(line)):
                shape = parse_any(entry, dtype=dtype, layout=layout)  # its commas part no columns
            elif names := Header.of(line, delimiter):
                header, seen, title = names, set(), None
            elif header and not is_blank:
                row = header.spelled(line, (later for _, later in lines))
                shape = parse(row, dtype=dtype, layout=layout)
            elif not is_blank:
                shape = parse(entry.replace(delimiter or ";", ";"), dtype=dtype, layout=layout)
        except ValueError as error:
            mistake = ValueError(f"{path}, line {number}: {error}")
            if header or seen or number > _MAX_TITLE_LINES or _SIZES.search(entry):
                raise title or mistake from None
            title = title or mistake
        if shape:
            if title:
                break
            if line.count('"') % 2 == 0:  # otherwise the row went on into later lines
                seen.add(line)
            yield shape
    if title:
        raise title


def _lines(path: str | os.PathLike[str]) -> list[str]:
    """A device or a pipe may never end, so no more is read than the limit."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_FILE_CHARACTERS or text.count("\n") > MAX_FILE_LINES:
        raise ValueError(
            f"{path} is too long: a file of shapes may have {MAX_FILE_LINES:,} lines "
            f"and {MAX_FILE_CHARACTERS >> 20} MiB"
        )
    version = re.search(r"^[ \t]*#\s*gemmsmith shapes, version (\d+)", text, re.M | re.I)
    if version and int(version[1]) > FILE_VERSION:
        raise ValueError(f"{path} was written by a newer gemmsmith; upgrade to read it")
    return text.split("\n")
