"""From a call to a network of terms: einsum's rules for sizes, diagonals, dtypes and layout."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..call import CONJUGATED, Array, Call, DType
from ..dtypes import kind_of, promote
from .spec import Spec
from .subscripts import Equation, Label, Labels, name_of

Sizes = Mapping[Label, int]

MAX_BYTES = 2**63 - 1
_MAX_AXES = 64


class Term(NamedTuple):
    """An array by its labels, without those of length one. A diagonal is one label."""

    dtype: DType
    strides: Mapping[Label, int]
    is_conjugated: bool = False

    @classmethod
    def of(cls, array: Array, labels: Labels) -> "Term":
        strides: dict[Label, int] = {}
        for label, size, stride in zip(labels, array.shape, array.strides, strict=True):
            if size != 1:
                strides[label] = strides.get(label, 0) + stride
        return cls(
            array.dtype, strides, bool(array.flags & CONJUGATED) and array.dtype.kind in "cO"
        )

    @classmethod
    def dense(cls, dtype: DType, slowest_first: Sequence[Label], sizes: Sizes) -> "Term":
        strides, stride = {}, dtype.itemsize
        for label in reversed(slowest_first):
            if sizes[label] != 1:
                strides[label] = stride
                stride *= max(sizes[label], 1)
        return cls(dtype, strides)

    def by_stride(self, labels: Iterable[Label]) -> list[Label]:
        """Slowest first. Labels that it lacks, or is constant along, come before the rest."""
        return sorted(labels, key=lambda label: -(abs(self.strides.get(label, 0)) or math.inf))


class Network(NamedTuple):
    equation: Equation
    terms: tuple[Term, ...]
    sizes: Sizes
    dtype: DType  # computed in this type, then cast to out's
    out: Term | None  # None: the planner may lay the result out

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[label] for label in self.equation.output)

    @property
    def kept(self) -> Labels:
        """The result's labels, but for those of length one."""
        return tuple(label for label in self.equation.output if self.sizes[label] != 1)

    def result(self, term: Term) -> Array:
        strides = (term.strides.get(label, term.dtype.itemsize) for label in self.equation.output)
        return Array(term.dtype, self.shape, tuple(strides))


def volume(labels: Iterable[Label], sizes: Sizes) -> int:
    return math.prod(sizes[label] for label in labels)


def is_view(call: Call, network: Network) -> bool:
    """Whether the result is the one operand itself, with nothing to sum and nowhere to write."""
    return _is_view(call, network.equation)


def _is_view(call: Call, equation: Equation) -> bool:
    inputs, output = equation
    return len(inputs) == 1 and not call.out and set(inputs[0]) == set(output)


def network_of(call: Call) -> Network:
    """Raises ValueError or TypeError for a call that makes no sense."""
    equation = Spec.from_runtime(call.spec).equation([array.shape for array in call.inputs])
    sizes, dtype = _sizes(call, equation), _dtype(call, _is_view(call, equation))
    terms = tuple(map(Term.of, call.inputs, equation.inputs))
    layout = _layout(call, equation.output)
    out = None if layout is None else Term.dense(dtype, layout, sizes)
    network = Network(equation, terms, sizes, dtype, out)
    if call.out:
        return network._replace(out=Term.of(call.out, equation.output))
    shape = network.shape
    if len(shape) > _MAX_AXES or math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
        raise ValueError(f"{call.kind}: a result of shape {shape} is too big for an array")
    return network


def _sizes(call: Call, equation: Equation) -> Sizes:
    sizes: dict[Label, int] = {}
    for index, (array, labels) in enumerate(zip(call.inputs, equation.inputs, strict=True)):
        own: dict[Label, int] = {}
        for label, size in zip(labels, array.shape, strict=True):
            if own.setdefault(label, size) != size:
                raise ValueError(
                    f"einsum: operand {index} has no diagonal along {name_of(label)}, "
                    f"whose lengths are {own[label]} and {size}"
                )
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise ValueError(
                    f"einsum: {name_of(label)} has length {size} in operand {index}, "
                    f"but {sizes[label]} in an earlier one"
                )
    if call.out:
        shape = tuple(sizes[label] for label in equation.output)
        wrong = f"einsum: out has shape {call.out.shape}, but the result has shape {shape}"
        if len(shape) != len(call.out.shape):
            raise ValueError(wrong)
        for label, size in zip(equation.output, call.out.shape, strict=True):
            if sizes[label] not in (1, size):
                raise ValueError(f"{wrong}; they differ along {name_of(label)}")
            sizes[label] = size
    return sizes


def _dtype(call: Call, is_view: bool) -> DType:
    spec = Spec.from_runtime(call.spec)
    function, casting = spec.function, spec.casting
    named = {f"operand {index}": array.dtype for index, array in enumerate(call.inputs)}
    asked = None if spec.dtype is None or is_view else np.dtype(spec.dtype)  # a view casts nothing
    out = call.out.dtype if call.out else None
    for name, dtype in {**named, "out": out, "the result": asked}.items():
        if dtype is not None and kind_of(dtype) not in "biufcO":
            raise TypeError(
                f"{function}: {name} has dtype {dtype}, which is not a supported number"
            )
    # Unlike a ufunc, einsum lets out's type take part in the promotion.
    common = promote(*named.values(), *([] if out is None else [out]))
    result = np.dtype((common if asked is None else asked).type)
    casts = {name: (dtype, result) for name, dtype in named.items()}
    casts |= {} if out is None else {"the result to out": (result, out)}
    for name, (source, target) in casts.items():
        if not np.can_cast(source, target, casting) and not is_view:
            raise TypeError(
                f"{function}: cannot cast {name} from {source} to {target} "
                f"with casting rule {casting!r}"
            )
    return result


def _layout(call: Call, output: Labels) -> Labels | None:
    """A new result's labels, slowest first, if the caller has a say in them."""
    order = Spec.from_runtime(call.spec).order
    if isinstance(order, tuple) and sorted(order) == list(range(len(output))):
        return tuple(output[axis] for axis in order)
    order = "K" if order is None else order.decode() if isinstance(order, bytes) else order
    if not isinstance(order, str) or order.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"einsum: order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if order.upper() == "A":
        order = "F" if all(map(_is_column_major, call.inputs)) else "C"
    return {"C": output, "F": output[::-1], "K": None}[order.upper()]


def _is_column_major(array: Array) -> bool:
    labels = tuple(range(len(array.shape)))
    dense = Term.dense(array.dtype, labels[::-1], dict(enumerate(array.shape)))
    return 0 in array.shape or Term.of(array, labels).strides == dense.strides
