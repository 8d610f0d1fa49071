"""The two records that every kernel is given. Their C++ declarations are generated from these.

Every field is made of 64-bit values, so a record's layout is the order of its fields.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple, get_type_hints

from .._core.operands import SLOT_NAMES, Operands
from .arguments import Relative

_Number = Annotated[int, "i64 {}"]
# Axis 0 counts columns, axis 1 rows, and the rest the stack, fastest first.
_PerAxis = Annotated[Sequence[int], "i64 {}[AXES]"]


class Scalar(NamedTuple):
    real: Annotated[int | Relative, "double {}"]
    imag: Annotated[int | Relative, "double {}"]
    whole: Annotated[int | Relative, "u64 {}"]


class Frame(NamedTuple):
    """What changes from call to call."""

    addresses: Annotated[Operands[Relative], f"char *{', *'.join(SLOT_NAMES)}"]
    alpha: Annotated[Scalar, "Scalar {}"]
    beta: Annotated[Scalar, "Scalar {}"]


class OperandLayout(NamedTuple):
    is_conjugated: _Number
    steps: _PerAxis  # in bytes


class Grid(NamedTuple):
    """The pieces of work that the kernel numbers, and what it needs to divide by each count."""

    total: _Number
    sizes: _PerAxis  # in elements
    counts: _PerAxis
    multipliers: _PerAxis
    shifts: _PerAxis


class DepthSplit(NamedTuple):
    """Partial sums of a product, each over its own slice of the depth."""

    slices: _Number = 1
    step: _Number = 0  # bytes from one slice's sums to the next's
    lanes: _Number = 1  # threads that add up each element


class Geometry(NamedTuple):
    """What a plan fixes."""

    depth: _Number
    layouts: Annotated[Operands[OperandLayout], f"OperandLayout {', '.join(SLOT_NAMES)}"]
    grid: Annotated[Grid, "Grid {}"]
    split: Annotated[DepthSplit, "DepthSplit {}"]


def declarations() -> str:
    def declaration(record: type) -> str:
        fields = get_type_hints(record, include_extras=True).items()
        members = " ".join(f"{hint.__metadata__[0].format(name)};" for name, hint in fields)
        return f"struct {record.__name__} {{ {members} }};"

    return "\n".join(map(declaration, (Scalar, Frame, OperandLayout, Grid, DepthSplit, Geometry)))


def values_of(record: Any) -> Iterator[Any]:
    if isinstance(record, int | Relative):
        yield record
    else:
        for field in record:
            yield from values_of(field)
