"""Answers the runtime with a program for one of NumPy's calls, or leaves the call to NumPy."""

import functools
from typing import Any

from .. import _runtime
from .._core.imports import late_import
from .._core.stack import with_roomy_stack
from .failures import result_or_none
from .policy import blas_name

_imported: dict[str, Any] = {}


@with_roomy_stack
def program_or_decline(*question: Any) -> _runtime.Program | int:
    """Any program with a fallback tells a hook to go on into NumPy."""
    answer = result_or_none(functools.partial(_recalled, *question))
    return answer or _runtime.Program(fallback=lambda *_: None)


def _recalled(*question: Any) -> _runtime.Program | int:
    recall = late_import("gemmsmith._api.recall").program_on_cpu
    answer: _runtime.Program | int = recall(
        *question, "gemmsmith._accelerate.planning", blas_name()
    )
    return answer


@with_roomy_stack
def labels_or_none(key: bytes) -> bytes | None:
    """For a notation that the runtime has not met."""
    notations = _imported.get("notations") or result_or_none(_import_notations)
    return notations.labels_or_none(key) if notations else None


def _import_notations() -> Any:
    return _imported.setdefault("notations", late_import("gemmsmith._accelerate.notations"))
