"""Builds the kernels' own text with g++ in place of NVRTC, and runs it under fibres.c."""

import ctypes
import functools
import re
import subprocess
import tempfile
import zlib
from pathlib import Path

_HERE = Path(__file__).parent
_DIVERGED, _MISALIGNED = 1, 2  # as in fibres.c
_PRELUDE = (_HERE / "prelude.h").read_text()
# Takes the place of NVRTC's version, so that the kernel cache keeps these builds apart.
VERSION = (0, zlib.crc32(_PRELUDE.encode() + Path(__file__).read_bytes()))


def compiled(language, text, *flags):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        command = ["g++", "-x", language, "-", "-shared", "-fPIC", "-pipe", "-o", library]
        subprocess.run(
            [*command, *flags, "-nostdlib", "-lgcc", "-lm", "-lc"],
            input=text,
            text=True,
            check=True,
        )
        return library.read_bytes()


def load(image, mode=ctypes.RTLD_LOCAL):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(image)
        file.flush()
        return ctypes.CDLL(file.name, mode)


def build(text, _target):
    entries = [
        f'extern "C" void enter_{name}(void **p) {{ {name}(*(Frame *)p[0], *(Geometry *)p[1]); }}'
        for name in re.findall(r"(\w+)\(Frame frame, Geometry geometry\)", text)
    ]
    sizes = (
        "int parameter_sizes[] = {sizeof(Frame), sizeof(Geometry)}, threads_in_a_block = THREADS;"
    )
    # A GPU faults on a misaligned load, which x86 would let pass.
    flags = "-fsanitize=alignment", "-fno-strict-aliasing", "-fno-exceptions"
    return compiled("c++", "\n".join([_PRELUDE, text, *entries, sizes]), *flags), ""


@functools.cache
def scheduler():
    run = load(compiled("c", (_HERE / "fibres.c").read_text()), ctypes.RTLD_GLOBAL).run_grid
    run.argtypes = [*[ctypes.c_void_p] * 3, *[ctypes.c_uint] * 4]
    return run


def run(module, name, parameters, blocks, threads, stride, backwards):
    pointers = (ctypes.c_char_p * len(parameters))(*parameters)
    entry = getattr(module, f"enter_{name}")
    outcome = scheduler()(
        entry, module.poison_shared_memory, pointers, blocks, threads, stride, backwards
    )
    assert outcome != _DIVERGED, "some threads ended while others waited at a barrier"
    assert outcome != _MISALIGNED, "a misaligned address"
