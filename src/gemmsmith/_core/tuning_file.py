"""Saved tuning results: which candidate runs which problem on which CPU or GPU."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, get_args, get_origin

from . import tuning_migration
from .files import write_whole
from .fingerprint import digest
from .folders import data_folder
from .imports import late_import
from .stack import on_own_thread
from .tuning_key import Key

FILE_VERSION = 2


class Choice(NamedTuple):
    algorithm: str
    variant: str


Results = dict[Key, Choice]


class UnusableFile(ValueError):
    """Damaged, unreadable or newer. It is left as it is."""


# By hardware. Read once, so that results cannot change while a program runs.
_machines: dict[str, Results] | None = None
_stamp: tuple[object, str] = None, ""  # and the `_machines` that it is of
_has_warned = False


def path() -> str:
    """Apart from the kernel cache: timings are not as cheap to repeat as a compile.

    Raises OSError for a user who has no home.
    """
    return os.path.join(data_folder(), "tuning.json")


def choices(hardware: Callable[[], str]) -> Mapping[Key, Choice]:
    """Most users have no file, and then the hardware is not asked for its name."""
    machines = _loaded()
    return machines.get(hardware(), {}) if machines else {}


def stamp() -> str:
    """Changes with any result that this process goes by."""
    global _stamp
    if _stamp[0] is not (machines := _loaded()):
        _stamp = machines, digest(repr(machines).encode()).hex()
    return _stamp[1]


def _loaded() -> dict[str, Results]:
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
        on_disk()
    except UnusableFile as error:
        _warn_once(error)
        return False
    return True


def _warn_once(error: UnusableFile) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(f"{error}. Until then, gemmsmith neither tunes nor uses it", stacklevel=2)


def require_writable() -> None:
    """Raises what `record` would."""
    with _locked():
        on_disk()


def record(hardware: str, key: Key, choice: Choice | None) -> bool:
    """None restores the default. Returns whether this process now chooses otherwise.

    Raises OSError or UnusableFile, and then changes nothing.
    """
    global _machines
    own = dict(_loaded().get(hardware, {}))
    with _locked():
        machines = on_disk()
        results = machines.setdefault(hardware, {})
        if choice:
            results[key] = choice
        if choice or results.pop(key, None):
            write_whole(path(), _document(machines).encode())
    before = own.get(key)
    if choice:
        own[key] = choice
    else:
        own.pop(key, None)
    _machines = _loaded() | {hardware: own}
    return choice != before


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """Another process may be saving its own results."""
    import filelock

    os.makedirs(data_folder(), exist_ok=True)
    with filelock.FileLock(os.path.join(data_folder(), "tuning.lock")):
        yield


@on_own_thread  # so that a handler's TimeoutError is not taken for a fault of the file
def on_disk() -> dict[str, Results]:
    """What the file holds now, whichever version wrote it. Raises UnusableFile."""
    try:
        os.stat(path())
    except OSError:  # no file, or no home to hold one
        return {}
    try:
        with open(path(), "rb") as file:
            document = late_import("json").loads(file.read())
        version = _member(document, "version", int)
        if version < 1:
            raise ValueError(f"there is no version {version}")
        if version <= FILE_VERSION:
            machines = _member(document, "machines", dict)
            return {name: _results(machines, name, version) for name in machines}
    except (OSError, ValueError, RecursionError) as error:
        raise UnusableFile(
            f"cannot read the tuning file {path()} ({error}); mend or remove it"
        ) from None
    raise UnusableFile(f"the tuning file {path()} is from a newer gemmsmith; upgrade or remove it")


def _results(machines: dict[str, Any], name: str, version: int) -> Results:
    if version == 1:
        section = _member(machines, name, dict)
        old = {tuning_migration.key(text): _member(section, text, Choice) for text in section}
        return {key: Choice(x, tuning_migration.variant(y)) for key, (x, y) in old.items()}
    entries = _member(machines, name, list)
    return {_member(x, "key", Key): _member(x, "choice", Choice) for x in entries}


def _member(parent: Any, name: str, kind: Any) -> Any:
    return _decoded(parent.get(name) if isinstance(parent, dict) else None, name, kind)


def _decoded(value: Any, name: str, kind: Any) -> Any:
    """A value from JSON as this type, which may be a record or a tuple. Raises ValueError."""
    if type(value) is kind:
        return value
    if isinstance(value, list) and get_origin(kind) is tuple:
        return tuple(_decoded(x, name, get_args(kind)[0]) for x in value)
    if not isinstance(value, dict) or not hasattr(kind, "_fields"):
        raise ValueError(f"{name!r} is missing or has the wrong type")
    if unknown := value.keys() - kind._fields:
        raise ValueError(f"{name!r} has an unknown field, {min(unknown)!r}")
    given = (x for x in kind._fields if x in value or x not in kind._field_defaults)
    return kind(**{x: _member(value, x, kind.__annotations__[x]) for x in given})


def _encoded(value: Any) -> Any:
    """For JSON. A record leaves out the fields that have their defaults."""
    if hasattr(value, "_fields"):
        fields = value._asdict().items()
        return {name: _encoded(x) for name, x in fields if x != value._field_defaults.get(name)}
    return [*map(_encoded, value)] if isinstance(value, tuple) else value


def _document(machines: dict[str, Results]) -> str:
    """JSON with one result on each line, so that it can be searched and compared."""
    dumps = late_import("json").dumps

    def section(name: str) -> str:
        results = sorted(machines[name].items())
        lines = (dumps({"key": _encoded(key), "choice": _encoded(x)}) for key, x in results)
        return f"\n  {dumps(name)}: [" + ",".join(f"\n    {x}" for x in lines) + "\n  ]"

    sections = ",".join(map(section, sorted(machines)))
    return f'{{"version": {FILE_VERSION}, "machines": {{{sections}\n}}}}\n'
