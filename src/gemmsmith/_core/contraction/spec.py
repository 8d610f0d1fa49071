"""The arguments of einsum or tensordot that are not arrays."""

from typing import Any, NamedTuple, Self

from . import subscripts
from .subscripts import Equation


class Spec(NamedTuple):
    """Lists have become tuples, so it can be hashed."""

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
