"""Functions of NVIDIA's libraries, through ctypes."""

import ctypes
from typing import Any


def declared(path: str, signatures: dict[str, list[Any]]) -> dict[str, Any]:
    """ctypes cuts an undeclared argument to 32 bits, so only declared functions are offered."""
    library = ctypes.CDLL(path)
    functions = {symbol: getattr(library, symbol) for symbol in signatures}
    for symbol, function in functions.items():
        function.argtypes = signatures[symbol]
    return functions


def address_of(target: Any) -> int:
    """Of a function or of an array's first element."""
    address = ctypes.cast(target, ctypes.c_void_p).value
    assert address
    return address
