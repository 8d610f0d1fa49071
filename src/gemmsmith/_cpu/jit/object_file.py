"""Turns LLVM's object file for a kernel into bytes that run wherever they are mapped.

Kernels are compiled to ELF on every system. Each is one function that calls nothing by name, so
all there is to link is where its constants lie, relative to its instructions.
"""

import struct

from ..machine.elf import IS_CODE, IS_LOADED, RELOCATIONS, Elf

_PAGE = 4096  # AArch64 finds a constant by its page, so code must be mapped at the start of one
_X86_64, _AARCH64 = 62, 183

# Kinds of relocation. AArch64's instructions hold the offset within a page in units of what they
# load: these are the bits that each kind drops.
_DISTANCES = {(_X86_64, 2), (_X86_64, 4), (_AARCH64, 261)}
_PAGE_DISTANCE = _AARCH64, 275
_DROPPED_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


def flattened(content: bytes) -> bytes:
    """The function comes first, and its constants follow."""
    elf, code, starts = Elf(content), bytearray(), {}
    for index, section in sorted(enumerate(elf.sections), key=lambda x: not x[1].flags & IS_CODE):
        if section.flags & IS_LOADED:
            code += bytes(-len(code) % max(section.alignment, 1))
            starts[index] = len(code)
            code += elf.content(section)

    symbols = list(elf.symbols())
    for section in (x for x in elf.sections if x.kind == RELOCATIONS and x.patched in starts):
        for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", elf.content(section)):
            name, home, value = symbols[symbol]
            if home not in starts:
                raise NotImplementedError(f"a kernel needs {name.decode()}, which is no part of it")
            place, target = starts[section.patched] + offset, starts[home] + value + addend
            (word,) = struct.unpack_from("<I", code, place)
            struct.pack_into("<I", code, place, _relocated(word, elf.machine, kind, place, target))
    return bytes(code)


def _relocated(word: int, machine: int, kind: int, place: int, target: int) -> int:
    if (machine, kind) in _DISTANCES:
        return (target - place) % 2**32
    if (machine, kind) == _PAGE_DISTANCE:
        pages = (target // _PAGE - place // _PAGE) % 2**21
        return word | (pages & 3) << 29 | pages >> 2 << 5
    if machine == _AARCH64 and kind in _DROPPED_BITS:
        return word | target % _PAGE >> _DROPPED_BITS[kind] << 10
    raise NotImplementedError(f"cannot link relocation {kind} for ELF's machine {machine}")
