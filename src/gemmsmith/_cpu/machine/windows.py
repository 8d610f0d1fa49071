"""What Windows says of the machine."""

import ctypes
import sys

assert sys.platform == "win32"  # so that mypy checks the rest only for Windows

_RELATION_CACHE = 2
_INSTRUCTION_CACHE = 1


class _Relation(ctypes.Structure):
    """SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as it is for a cache."""

    _fields_ = (
        ("processors", ctypes.c_size_t),
        ("relation", ctypes.c_uint32),
        ("padding", ctypes.c_uint32),
        ("level", ctypes.c_uint8),
        ("ways", ctypes.c_uint8),
        ("line", ctypes.c_uint16),
        ("size", ctypes.c_uint32),
        ("kind", ctypes.c_uint32),
    )


def cache_sizes() -> dict[str, int]:
    """Of the first processor's data caches, by level."""
    ask, length = ctypes.WinDLL("kernel32").GetLogicalProcessorInformation, ctypes.c_uint32()
    ask(None, ctypes.byref(length))
    relations = (_Relation * (length.value // ctypes.sizeof(_Relation)))()
    ask(relations, ctypes.byref(length))
    return {
        f"l{x.level}": x.size
        for x in relations
        if x.relation == _RELATION_CACHE and x.processors & 1 and x.kind != _INSTRUCTION_CACHE
    }


def cpu_name() -> str:
    import winreg

    path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()


def physical_memory() -> int:
    # MEMORYSTATUSEX is eight words. The first holds its own size, and the second the total.
    status = (ctypes.c_uint64 * 8)(64)
    if not ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status):
        raise ctypes.WinError()
    return int(status[1])
