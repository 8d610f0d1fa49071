"""Calls whose `out` overlaps an input, or itself."""

from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import Arguments
from .._interop.operands import unwrapped

# NumPy's exact overlap test is exponential at worst; past this much work, assume the worst.
_OVERLAP_WORK = 10_000


def run_overlapping(raw: tuple[Any, ...], plan: _runtime.Plan | None, slots: int) -> Any:
    """Finishes the call if an input really shares memory with `out`; else returns None."""
    arguments = Arguments(*raw)
    inputs = (unwrapped(x) for slot, x in enumerate(arguments.operands) if slots >> slot & 1)
    if any(np.may_share_memory(x, arguments.out, max_work=_OVERLAP_WORK) for x in inputs):  # type: ignore[arg-type]
        return run_through_copy(raw, plan)
    return None


def run_through_copy(raw: tuple[Any, ...], plan: _runtime.Plan | None) -> Any:
    arguments = Arguments(*raw)
    result = _runtime.run(arguments._replace(out=np.empty_like(arguments.out)), plan)
    np.copyto(arguments.out, result)
    return arguments.out


def contract_through_copy(
    spec: Any, operands: tuple[Any, ...], out: np.ndarray, settings: Any, dtype: Any = None
) -> np.ndarray:
    result = _runtime.contract(spec, operands, np.empty_like(out, dtype), settings)
    with np.errstate(all="ignore"):
        np.copyto(out, result, "unsafe")
    return out
