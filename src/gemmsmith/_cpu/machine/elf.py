"""Reads 64-bit, little-endian ELF: our kernels' object files, and other libraries."""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

SYMBOLS, RELOCATIONS, EXPORTS = 2, 4, 11  # kinds of section
IS_LOADED, IS_CODE = 2, 4  # a section's flags


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int  # of a table of symbols, the section that holds their names
    patched: int  # of relocations, the section that they apply to
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: bytes
    section: int  # 0 if another file defines it
    value: int


class Elf:
    def __init__(self, content: bytes | mmap.mmap) -> None:
        self._content = content
        self.machine, start, count = struct.unpack_from("<18xH20xQ12xH", content)
        table = content[start : start + 64 * count]
        self.sections = [Section(*x) for x in struct.iter_unpack("<2I4Q2I2Q", table)]

    def content(self, section: Section) -> bytes:
        return self._content[section.offset : section.offset + section.size]

    def symbols(self, kind: int = SYMBOLS) -> Iterator[Symbol]:
        for table in (x for x in self.sections if x.kind == kind):
            names = self.content(self.sections[table.link])
            for name, section, value in struct.iter_unpack("<I2xHQ8x", self.content(table)):
                yield Symbol(names[name : names.index(0, name)], section, value)
