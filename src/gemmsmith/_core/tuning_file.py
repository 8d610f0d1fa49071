"""Saved tuning results: which candidate runs which problem on which CPU or GPU."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .files import write_whole
from .folders import data_folder
from .imports import late_import
from .stack import on_own_thread

FILE_VERSION = 1
# Parts of a variant's name, as earlier releases saved them.
_RENAMED = {"turned": "transposed"}


class Choice(NamedTuple):
    algorithm: str
    variant: str


class UnusableFile(ValueError):
    """Damaged, unreadable or newer. It is left as it is."""


# By hardware and then by problem. Read once, so that results cannot change while a program runs.
_machines: dict[str, dict[str, Choice]] | None = None
_has_warned = False


def path() -> Path:
    """Apart from the kernel cache: timings are not as cheap to repeat as a compile.

    Raises OSError for a user who has no home.
    """
    return data_folder() / "tuning.json"


def choices(hardware: Callable[[], str]) -> Mapping[str, Choice]:
    """Most users have no file, and then the hardware is not asked for its name."""
    machines = _loaded()
    return machines.get(hardware(), {}) if machines else {}


def _loaded() -> dict[str, dict[str, Choice]]:
    """An unusable file gives one warning, and no choices."""
    global _machines
    if _machines is None:
        try:
            _machines = on_disk()
        except UnusableFile as error:
            _machines = {}
            _warn_once(error)
    return _machines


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


def on_disk() -> dict[str, dict[str, Choice]]:
    """What the file holds now. Raises UnusableFile."""
    return {
        hardware: {key: _migrated(entry) for key, entry in entries.items()}
        for hardware, entries in _read().items()
    }


def _migrated(entry: dict[str, str]) -> Choice:
    parts = entry["variant"].split(", ")
    return Choice(entry["algorithm"], ", ".join(_RENAMED.get(x, x) for x in parts))


def require_writable() -> None:
    """Raises what `record` would."""
    with _locked():
        _read()


def record(hardware: str, key: str, choice: Choice | None) -> bool:
    """None restores the default. Returns whether this process now chooses otherwise.

    Raises OSError or UnusableFile, and then changes nothing.
    """
    json = late_import("json")
    own = _loaded().setdefault(hardware, {})
    with _locked():
        machines = _read()
        entries = machines.setdefault(hardware, {})
        if choice:
            entries[key] = choice._asdict()
        if choice or entries.pop(key, None):
            document = {"version": FILE_VERSION, "machines": machines}
            write_whole(path(), json.dumps(document, indent=2, sort_keys=True).encode() + b"\n")
    before = own.get(key)
    if choice:
        own[key] = choice
    else:
        own.pop(key, None)
    return choice != before


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """Another process may be saving its own results."""
    import filelock

    path().parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path().with_suffix(".lock")):
        yield


@on_own_thread  # so that a handler's TimeoutError is not taken for a fault of the file
def _read() -> dict[str, dict[str, Any]]:
    try:
        os.stat(path())
    except OSError:  # no file, or no home to hold one
        return {}
    try:
        document = late_import("json").loads(path().read_bytes())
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
