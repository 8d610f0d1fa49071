"""Saved tuning results: which candidate runs which problem on which hardware."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.contraction.network import Network, Term
from ..._core.contraction.subscripts import spelled
from ..._core.files import write_whole
from ..._core.folders import data_folder
from ..._core.problem import Operand, Problem
from ..._core.stack import with_roomy_stack
from ..machine import hardware
from .request import Request

FILE_VERSION = 1
# Parts of a variant's name, as earlier releases saved them.
_RENAMED = {"turned": "transposed"}


class Choice(NamedTuple):
    algorithm: str
    variant: str


class UnusableFile(ValueError):
    """Damaged, unreadable or newer. It is left as it is."""


# This machine's, read once so that results cannot change while a program runs.
_choices: dict[str, Choice] | None = None
_has_warned = False


def path() -> Path:
    """Apart from the kernel cache: timings are not as cheap to repeat as a compile.

    Raises OSError for a user who has no home.
    """
    return data_folder() / "tuning.json"


def hardware_key() -> str:
    l1, l2, l3 = (size >> 10 for size in hardware.caches())
    return f"{hardware.cpu_name()}; L1 {l1} KiB, L2 {l2} KiB, L3 {l3} KiB"


def problem_key(problem: Problem, request: Request) -> str:
    """Leaves out threads, addresses and overlap, which a result's bits must not follow.

    Scalars and what follows a product are left out too, so that `gemm` shares `matmul`'s entry.
    """
    inputs: tuple[Operand | None, ...]
    if problem.b:
        kind = "symmetric product" if problem.is_symmetric else "product"
        sizes, inputs = (problem.m, problem.n, problem.k), (problem.a, problem.b, problem.weights)
    else:
        kind, sizes, inputs = "sum", (problem.m, problem.n, 0), (problem.a, problem.c)
    shape = "x".join(map(str, (*problem.batch, *(size for size in sizes if size))))
    operands = ", ".join(_described(x) for x in inputs if x)
    # An `out` that overlaps an input is replaced by a compact one, which keeps only its order.
    order = "N" if abs(problem.out.row) >= abs(problem.out.col) else "T"
    return (
        f"{_kernels_of(request)}: {problem.dtype} {kind} {shape} of {operands} "
        f"into {problem.out.dtype} {order}"
    )


def tuned_products() -> Iterator[tuple[int, ...]]:
    """The sizes in each saved product's key: the stack's, then m, n and k."""
    for key in choices():
        if found := re.search(r" product ([\dx]+) of ", key):
            yield tuple(map(int, found[1].split("x")))


def network_key(network: Network, request: Request) -> str:
    """Of a contraction. Like a product's, it has the order of the axes but not their strides."""

    def described(term: Term) -> str:
        return f"{term.dtype} {spelled(term.by_stride(term.strides))}"

    sizes = " ".join(f"{spelled([label])}={size}" for label, size in sorted(network.sizes.items()))
    out = described(network.out) if network.out else "any layout"
    inputs = ", ".join(map(described, network.terms))
    return (
        f"{_kernels_of(request)}: {network.dtype} {network.equation} {sizes} of {inputs} into {out}"
    )


def _kernels_of(request: Request) -> str:
    return request.machine.family.name + " normwise" * request.is_normwise


def _described(x: Operand) -> str:
    layout = "N" if x.has_dense_rows else "T" if x.has_dense_columns else "strided"
    traits = {"conjugated": x.is_conjugated, "packed": x.is_packed, "shared": 0 in x.batch}
    traits["quantised"] = bool(x.storage and x.storage.is_quantized)
    traits["in groups"] = bool(x.storage and x.storage.is_grouped)
    return " ".join([str(x.dtype), layout, *(name for name, holds in traits.items() if holds)])


def choices() -> dict[str, Choice]:
    """By `problem_key`. An unusable file gives one warning, and no choices."""
    global _choices
    if _choices is None:
        try:
            _choices = choices_on_disk()
        except UnusableFile as error:
            _choices = {}
            _warn_once(error)
    return _choices


def is_usable() -> bool:
    """Whether results could be added to the file. If not, the user has been warned."""
    try:
        _read()
    except UnusableFile as error:
        _warn_once(error)
        return False
    return True


def _warn_once(error: UnusableFile) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(f"{error}. Until then, gemmsmith neither tunes nor uses it", stacklevel=2)


def choices_on_disk() -> dict[str, Choice]:
    """What the file holds for this machine now. Raises UnusableFile."""
    machines = _read()
    entries = machines.get(hardware_key(), {}) if machines else {}
    return {key: _migrated(entry) for key, entry in entries.items()}


def _migrated(entry: dict[str, str]) -> Choice:
    parts = entry["variant"].split(", ")
    return Choice(entry["algorithm"], ", ".join(_RENAMED.get(x, x) for x in parts))


def require_writable() -> None:
    """Raises what `record` would."""
    with _locked():
        _read()


def record(key: str, choice: Choice | None) -> None:
    """None restores the default. Raises OSError or UnusableFile, and then changes nothing."""
    import json

    with _locked():
        machines = _read()
        entries = machines.setdefault(hardware_key(), {})
        if choice:
            entries[key] = choice._asdict()
        if choice or entries.pop(key, None):
            document = {"version": FILE_VERSION, "machines": machines}
            write_whole(path(), json.dumps(document, indent=2, sort_keys=True).encode() + b"\n")
    if choice:
        choices()[key] = choice
    else:
        choices().pop(key, None)


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """Another process may be saving its own results."""
    import filelock

    path().parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path().with_suffix(".lock")):
        yield


@with_roomy_stack
def _read() -> dict[str, dict[str, Any]]:
    try:
        os.stat(path())
    except OSError:  # no file, or no home to hold one
        return {}
    import json

    try:
        document = json.loads(path().read_bytes())
        version = _member(document, "version", int)
        if version == FILE_VERSION:
            return _checked(_member(document, "machines", dict))
        if version < FILE_VERSION:
            raise ValueError(f"there is no version {version}")
    except (OSError, ValueError, RecursionError) as error:
        raise UnusableFile(
            f"cannot read the tuning file {path()} ({error}); mend or remove it"
        ) from None
    raise UnusableFile(f"the tuning file {path()} is from a newer gemmsmith; upgrade or remove it")


def _checked(machines: dict[str, Any]) -> dict[str, dict[str, Any]]:
    for machine in machines:
        for entry in _member(machines, machine, dict).values():
            for field in Choice._fields:
                _member(entry, field, str)
    return machines


def _member(parent: Any, name: str, kind: type) -> Any:
    if not isinstance(parent, dict) or type(parent.get(name)) is not kind:
        raise ValueError(f"{name!r} is missing or has the wrong type")
    return parent[name]
