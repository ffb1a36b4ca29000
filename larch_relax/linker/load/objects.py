"""One input object, read only as far as choosing archive members needs."""

import re
import struct
from functools import cache
from typing import NamedTuple

import numpy as np

from larch_relax.elf import constants as elf
from larch_relax.elf.header import LTO_ADVICE, Header
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import FileHeader, Section, StringTable, write_elf
from larch_relax.errors import error

_NAME = re.compile(b"[^\0]*")


class Origin(NamedTuple):
    """`label` is for messages. Scripts match `name`, which is a path or an archive member's name."""

    label: str
    name: str
    archive: str = ""


@cache
def _readers(layouts: Layouts) -> tuple[struct.Struct, struct.Struct]:
    return (
        layouts.section.select("sh_type", "sh_offset", "sh_size", "sh_link", "sh_info"),
        layouts.symbol.select("st_name", "st_info", "st_shndx"),
    )


class ObjectFile:
    def __init__(self, origin: Origin, view: memoryview, header: Header) -> None:
        self.origin = origin
        self.label = origin.label
        self.view = view
        self.header = header
        self._section_reader, symbol_reader = _readers(header.layouts)
        if not header.names_index:
            raise error(self.label, "the object has no table of section names")
        table_end = header.section_offset + header.section_count * self._section_reader.size
        self.section_table = view[header.section_offset : table_end]
        self.section_names = self._strings(header.names_index)

        table, self.first_global, self.strings = self._find_symbols(symbol_reader.size)
        self.symbols = np.frombuffer(table, f"V{symbol_reader.size}")
        """Opaque records, which NumPy gathers fastest."""
        self.global_table = table[self.first_global * symbol_reader.size :]
        self.globals: list[tuple[int, int, int]] = list(symbol_reader.iter_unpack(self.global_table))
        """The name's offset, `st_info` and `st_shndx` of each."""
        self.global_names = self._global_names()
        if b"__gnu_lto_slim" in self.global_names:
            raise error(self.label, f"this object {LTO_ADVICE}")

    def name_at(self, offset: int) -> bytes:
        match = _NAME.match(self.strings, offset)
        return match[0] if match else b""

    def _section(self, index: int) -> tuple[int, memoryview, int, int]:
        reader = self._section_reader
        kind, offset, size, link, info = reader.unpack_from(self.section_table, index * reader.size)
        if kind != elf.SHT_NOBITS and offset + size > len(self.view):
            raise error(self.label, f"section {index} lies past the end of the file; is the file cut short?")
        return kind, self.view[offset : offset + size], link, info

    def _strings(self, index: int) -> memoryview:
        if index < self.header.section_count:
            kind, strings, _, _ = self._section(index)
            if kind == elf.SHT_STRTAB and len(strings) and not strings[-1]:
                return strings
        raise error(self.label, f"section {index} should be a string table, but is not")

    def _find_symbols(self, record_size: int) -> tuple[memoryview, int, memoryview]:
        # Assemblers put the table at the end.
        for index in range(self.header.section_count - 1, 0, -1):
            kind, table, link, first_global = self._section(index)
            if kind == elf.SHT_SYMTAB and len(table):
                if len(table) % record_size or not 0 < first_global * record_size <= len(table):
                    raise error(self.label, "the symbol table is damaged")
                return table, first_global, self._strings(link)
        return memoryview(bytes(record_size)), 1, memoryview(b"\0")

    def _global_names(self) -> list[bytes]:
        if not self.globals:
            return []
        if max(self.globals)[0] >= len(self.strings):
            raise error(self.label, "a symbol's name lies outside the string table")
        # The names of the many local labels come first, and need no copy.
        base = min(self.globals)[0]
        text = bytes(self.strings[base:])
        find = text.find
        return [text[(start := offset - base) : find(0, start)] for offset, _, _ in self.globals]


def wrap_binary(path: str, contents: bytes, layouts: Layouts) -> bytes:
    """An object that holds a file as data, between the symbols that GNU ld gives it."""
    names, stem = StringTable(), re.sub(rb"\W", b"_", path.encode(errors="surrogateescape"))
    places = {b"start": (1, 0), b"end": (1, len(contents)), b"size": (elf.SHN_ABS, len(contents))}
    symbols = layouts.symbol.pack() + b"".join(
        layouts.symbol.pack(
            st_name=names.add(b"_binary_%s_%s" % (stem, suffix)),
            st_info=elf.STB_GLOBAL << 4,
            st_shndx=section,
            st_value=value,
        )
        for suffix, (section, value) in places.items()
    )
    sections = [
        Section(b".data", elf.SHT_PROGBITS, contents, elf.SHF_ALLOC | elf.SHF_WRITE),
        Section(b".symtab", elf.SHT_SYMTAB, symbols, link=3, info=1),
        Section(b".strtab", elf.SHT_STRTAB, names.data),
    ]
    return b"".join(write_elf(layouts, FileHeader(flags=0), sections))
