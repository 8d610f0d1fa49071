"""Runs one of NumPy's contractions that is long enough, or large enough, to be planned whole."""

from typing import Any

from .. import _runtime
from .._core.settings import current_settings
from .float_errors import has_left_range
from .policy import why_blas_wins


def contract_or_decline(
    hook: str, args: tuple[Any, ...], out: Any, calls_to_wait: int
) -> int | None:
    """Fills in `out` and returns the floating-point errors raised, or None to leave it to NumPy."""
    if hook != "einsum" and out.dtype.char in "fdFD" and why_blas_wins(current_settings().kernel):
        return None
    spec, operands, _ = _runtime.bind_contraction(hook.removeprefix("bmm_"), *args)
    errors = _runtime.contract_watched(spec, operands, out, calls_to_wait)
    # NumPy multiplies all the factors of a term at once, and has no intermediates to lose.
    is_chain = len(operands) > 2 and out.dtype.kind in "fc"
    return None if errors and is_chain and has_left_range(errors, operands, out) else errors
