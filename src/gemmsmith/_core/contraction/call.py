"""A call of einsum or tensordot, as the C runtime reports it."""

from typing import Any, NamedTuple, Self

from ..call import Array
from . import subscripts
from .subscripts import Equation


class Spec(NamedTuple):
    """All the arguments that are not arrays. Lists have become tuples, so it can be hashed."""

    function: str  # einsum or tensordot
    notation: Any  # subscripts, or axes
    dtype: Any = None
    # As einsum's; or, for callers within the package, the result's axes from slowest to fastest.
    order: Any = "K"
    casting: Any = "safe"
    optimize: Any = True

    @classmethod
    def from_runtime(cls, raw: Any) -> Self:
        """Of an einsum without options, the runtime passes only the subscripts."""
        return cls("einsum", raw) if isinstance(raw, str | bytes) else cls(*raw)

    def equation(self, shapes: list[tuple[int, ...]]) -> Equation:
        if self.function == "tensordot":
            return subscripts.of_tensordot(self.notation, *shapes)
        return subscripts.of_einsum(self.notation, [len(shape) for shape in shapes])


class Contraction(NamedTuple):
    """Everything that a plan may depend on."""

    spec: Spec
    arrays: tuple[Array, ...]
    out: Array | None = None
    threads: int = 1
    kernel: int = 0

    @classmethod
    def from_runtime(cls, description: tuple[Any, ...]) -> Self:
        spec, arrays, out, threads, kernel = description
        inputs = tuple(Array.of(*array) for array in arrays)
        return cls(Spec.from_runtime(spec), inputs, out and Array.of(*out), threads, kernel)
