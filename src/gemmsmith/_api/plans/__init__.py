"""Plans made ahead of the call."""

from collections.abc import Callable
from typing import Any

from ... import _runtime
from ..._core.tuning_file import Choice
from ..._interop.operands import is_for_gpu, on_host
from .. import routing
from ..contractions import is_on_gpu
from ..hermitian import with_hermitian_c
from .binding import bind
from .contraction import CONTRACTIONS, Bound, ContractionPlan
from .cpu import Plan


def plan(
    function: Callable[..., Any], /, *args: Any, algorithm: str | None = None, **kwargs: Any
) -> Plan:
    """Plans `function(*args, **kwargs)` without reading or writing any element.

    `algorithm` forces one by name, and raises ValueError listing those that apply if it does not.
    """
    forced = None if algorithm is None else Choice(algorithm, "")
    if function in CONTRACTIONS:
        raw, operands, out = _runtime.bind_contraction(function.__name__, *args, **kwargs)
        if is_on_gpu(operands, out):
            routing.gpu()
            from .gpu import GpuContractionPlan

            return GpuContractionPlan.of(raw, operands, out, forced)
        return ContractionPlan.of(Bound.of(function, *args, **kwargs), algorithm)
    arguments = bind(function, *args, **kwargs)
    if is_for_gpu(arguments):
        routing.gpu()  # says what to install, if anything is missing
        from .gpu import GpuFunctionPlan

        return GpuFunctionPlan.of(arguments, forced)
    return Plan._for_host(with_hermitian_c(on_host(arguments), unread=True), algorithm)
