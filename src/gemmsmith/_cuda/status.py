"""What `gemmsmith info` says about CUDA."""

import importlib.util
from collections.abc import Callable


def describe() -> list[tuple[str, str]]:
    """Rows of name and value. Whatever is missing or broken is reported, not raised."""
    if not importlib.util.find_spec("cupy"):
        return [("CUDA", "unavailable: CuPy is not installed (see the extras cuda12 and cuda13)")]
    return [(name, _outcome(probe)[1]) for name, probe in _PROBES.items()]


def obstacle() -> str | None:
    """Why no call can run on a GPU, or None if they can."""
    if not importlib.util.find_spec("cupy"):
        return "CuPy is not installed (see the extras cuda12 and cuda13)"
    outcomes = ((name, *_outcome(probe)) for name, probe in _PROBES.items())
    return next((f"{name} is {text}" for name, works, text in outcomes if not works), None)


def _outcome(probe: Callable[[], str]) -> tuple[bool, str]:
    try:
        return True, probe()
    except (ImportError, OSError, RuntimeError) as error:
        cause = next((line for line in str(error).splitlines() if any(map(str.isalpha, line))), "")
        return False, f"unavailable: {cause.strip() or type(error).__name__}"


def _cupy() -> str:
    import cupy

    return str(cupy.__version__)


def _cublas() -> str:
    from .cublas import version

    return version()


def _nvrtc() -> str:
    from .compiler import nvrtc_version

    return ".".join(map(str, nvrtc_version()))


def _gpus() -> str:
    from .driver import devices

    return "; ".join(map(str, devices()))


_PROBES = {"CuPy": _cupy, "cuBLAS": _cublas, "NVRTC": _nvrtc, "GPU": _gpus}
