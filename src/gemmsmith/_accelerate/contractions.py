"""Runs one of NumPy's contractions that is long enough, or large enough, to be planned whole."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .. import _runtime
from .._api.contraction_programs import Handover, planned
from .._core.call import NORMWISE, Array
from .._core.contraction.call import Contraction
from .._core.settings import current_settings
from .._core.stack import with_roomy_stack
from .._cpu.schedule.assembly import assemble_chain
from .failures import planned_or_none
from .float_errors import has_left_range
from .policy import MAX_WORKSPACE_BYTES, why_blas_wins


class _FromNumpy(NamedTuple):
    """Keeps these programs apart from `gs.einsum`'s in the cache, since they may decline."""

    spec: Any


def contract_or_decline(hook: str, args: tuple[Any, ...], out: Any) -> int | None:
    """Fills in `out` and returns the floating-point errors raised, or None to leave it to NumPy."""
    now = current_settings()
    if hook != "einsum" and out.dtype.char in "fdFD" and why_blas_wins(now.kernel):
        return None
    spec, operands, _ = _runtime.bind_contraction(hook.removeprefix("bmm_"), *args)
    kernel = now.kernel + NORMWISE * now.is_normwise
    settings = _runtime.Settings(now.context._cache, _plan_or_decline, now.threads, kernel)
    errors = _runtime.contract_watched(_FromNumpy(spec), operands, out, settings)
    # NumPy multiplies all the factors of a term at once, and has no intermediates to lose.
    is_chain = len(operands) > 2 and out.dtype.kind in "fc"
    return None if errors and is_chain and has_left_range(errors, operands, out) else errors


@with_roomy_stack
def _plan_or_decline(description: tuple[Any, ...], is_hot: bool | None) -> _runtime.Program:
    def program() -> _runtime.Program | None:
        call = Contraction.from_runtime((description[0].spec, *description[1:]))
        plan = planned(call, bool(is_hot), max_workspace=MAX_WORKSPACE_BYTES)
        if isinstance(plan.way, Handover) or plan.way.workspace_bytes > MAX_WORKSPACE_BYTES:
            return None
        return plan.build()

    return planned_or_none(program) or _declined()


@functools.cache
def _declined() -> _runtime.Program:
    return assemble_chain(Array(np.dtype(float), (), ()), None, fallback=lambda *_: None)
