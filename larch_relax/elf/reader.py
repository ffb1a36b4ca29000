"""Reading one ELF file into columns.

Each table is checked as it is read, so that users can index with its sections, symbols and names freely.
Offsets of relocations and values of symbols are not checked: what they mean depends on the file's type.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np

from larch_relax.columns import Column, Mask, NDArray, columns_of, row_count, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, Member, is_archive
from larch_relax.elf.compression import Inflater
from larch_relax.elf.header import Header, read_header
from larch_relax.elf.layouts import Record
from larch_relax.elf.rela import RelaRanges, unpack_rela, whole_tables
from larch_relax.elf.sections import SectionReader, damaged_section, lies_outside
from larch_relax.elf.tables import (
    ProgramHeaders,
    Relocations,
    SectionHeaders,
    SymbolTable,
    strings_at,
    symbol_sections,
)
from larch_relax.errors import Diagnostic, LarchError, error, printable
from larch_relax.files import Buffer, FileData, Source, open_source

MAX_NAME_SHARING = 256
"""Names may share the bytes of a string table, but not so often that spelling them out takes for ever."""

_SEGMENT_MEMBERS = ("type", "flags", "offset", "vaddr", "filesz", "memsz", "align", "paddr")


class ElfFile:
    """An object, executable or shared library. `name` is for messages.

    Only the ELF header is read at once. `section_at` and `string_table` need no more than that, so a link
    can open thousands of files and then read their section headers together.
    """

    def __init__(
        self, name: str, data: Buffer | FileData, header: Header | None = None, *, in_archive: bool = False
    ) -> None:
        self.name = name
        self.in_archive = in_archive
        self.view = memoryview(data)
        self.header = header or read_header(name, self.view)
        self.layouts = self.header.layouts
        self.stored_view, self._stored_sections = self.view, None
        """The file as it is. In `view`, CREL relocations are expanded."""
        start, size = self.header.section_offset, self.layouts.section.size
        # In both classes `sh_type` is the second word. Its top byte spares most files a closer look.
        top_bytes = self.view[start + 7 : start + self.header.section_count * size : size].tobytes()
        if elf.SHT_CREL >> 24 in top_bytes and self.is_object:
            from larch_relax.elf.crel import expand_crel

            reader = SectionReader(self.layouts, [self])
            if expanded := expand_crel(reader):
                (self.view, self.header), self._stored_sections = expanded, reader.headers

    @cached_property
    def _symbol_tables(self) -> dict[int, SymbolTable]:
        return {}

    @cached_property
    def _inflated(self) -> dict[int, tuple[bytes, int]]:
        return {}

    @cached_property
    def _section_reader(self) -> SectionReader:
        return SectionReader(self.layouts, [self])

    @cached_property
    def sections(self) -> SectionHeaders:
        return self._section_reader.headers

    @property
    def stored_sections(self) -> SectionHeaders:
        """As `sections`, but CREL tables have their own type, offset and size."""
        return self._stored_sections or self.sections

    def checked(self) -> Self:
        """Raises at once if the section headers are damaged."""
        _ = self.sections
        return self

    def section_at(self, index: int) -> tuple[int, memoryview, int, int]:
        """The type, contents, link and info of one section."""
        codec = self.layouts.section.codec
        _, kind, _, _, offset, size, link, info, _, _ = codec.unpack_from(
            self.view, self.header.section_offset + index * codec.size
        )
        if kind != elf.SHT_NOBITS and size and offset + size > len(self.view):
            raise self._damaged(index, "it lies past the end of the file; is the file cut short?")
        return kind, self.view[offset : offset + size], link, info

    def string_table(self, index: int) -> memoryview:
        """It ends in a NUL."""
        if index < self.header.section_count:
            kind, strings, _, _ = self.section_at(index)
            if kind == elf.SHT_STRTAB and len(strings) and strings[-1]:
                raise self._damaged(index, "a name runs past its end")
            if kind == elf.SHT_STRTAB:
                return strings if len(strings) else memoryview(b"\0")
        raise error(self.name, f"section {index} should be a string table, but is not")

    @property
    def is_object(self) -> bool:
        return bool(self.header.type == elf.ET_REL)

    @cached_property
    def section_strings(self) -> bytes:
        """What `sections.name` points into. Without a table of names, it makes each one empty."""
        if not self.header.names_index:
            self.sections.name[:] = 0
            return b"\0"
        return self._strings(self.header.names_index, self.sections.name)

    @cached_property
    def section_names(self) -> list[bytes]:
        return strings_at(self.section_strings, self.sections.name)

    def place(self, section: int, offset: int | None = None) -> str:
        """For a message: `a.o:(.text+0x10)`."""
        suffix = "" if offset is None else f"{offset:+#x}"
        return f"{self.name}:({printable(self.section_names[section])}{suffix})"

    def find_section(self, section_type: int) -> int:
        """The first section of that type, or 0."""
        return int(np.argmax(self.sections.type == section_type)) if row_count(self.sections) else 0

    def stored_bytes(self, index: int) -> memoryview:
        if self.sections.type[index] in (elf.SHT_NOBITS, elf.SHT_NULL):
            return self.view[:0]
        start = self.sections.offset[index]
        return self.view[start : start + self.sections.size[index]]

    def contents(self, index: int) -> Buffer:
        """A section's bytes, inflated if need be."""
        return self.inflated(index)[0] if self.compressed[index] else self.stored_bytes(index)

    @cached_property
    def compressed(self) -> Mask:
        return self.sections.flagged(elf.SHF_COMPRESSED) & self.sections.stored

    def inflated(self, index: int) -> tuple[bytes, int]:
        """The contents and alignment of a compressed section."""
        if index not in self._inflated:
            self._inflated[index] = self._inflater.inflate(self.place(index), self.stored_bytes(index))
        return self._inflated[index]

    @cached_property
    def _inflater(self) -> Inflater:
        return Inflater(self.layouts, len(self.view))

    def records(self, index: int, record: Record) -> NDArray[Any]:
        """A section as a NumPy record array."""
        data = self.stored_bytes(index)
        if len(data) % record.size:
            raise self._damaged(index, f"its size is not a multiple of {record.size}")
        records: NDArray[Any] = np.frombuffer(data, record.dtype)
        return records

    @cached_property
    def segments(self) -> ProgramHeaders:
        record, start, count = self.layouts.segment, self.header.segment_offset, self.header.segment_count
        if count and start + count * record.size > len(self.view):
            raise error(self.name, "the segment table lies past the end of the file; is the file cut short?")
        records = np.frombuffer(self.view[start : start + count * record.size], record.dtype)
        segments = ProgramHeaders(*columns_of(records, *(f"p_{member}" for member in _SEGMENT_MEMBERS)))
        if (
            lies_outside(segments.offset, segments.file_size, len(self.view)) & (segments.file_size != 0)
        ).any():
            raise error(self.name, "a segment lies past the end of the file; is the file cut short?")
        return segments

    @property
    def symbols(self) -> SymbolTable:
        return self.symbol_table(self.find_section(elf.SHT_SYMTAB))

    @cached_property
    def dynamic_symbols(self) -> SymbolTable:
        return self.symbol_table(self.find_section(elf.SHT_DYNSYM))

    @property
    def symbol_tables(self) -> list[int]:
        """The sections of the dynamic symbols and of all symbols, where the file has them."""
        return [table for kind in (elf.SHT_DYNSYM, elf.SHT_SYMTAB) if (table := self.find_section(kind))]

    def symbol_table(self, index: int) -> SymbolTable:
        """Holds at least the null symbol. Index 0 gives just that."""
        if index not in self._symbol_tables:
            self._symbol_tables[index] = self.read_symbols(index)
        return self._symbol_tables[index]

    @cached_property
    def relocation_tables(self) -> Column:
        """The SHT_RELA sections. Their `link` is 0 or a symbol table, and their `info` is a section."""
        self._section_reader.check_relocation_tables()
        return np.flatnonzero(self.sections.type == elf.SHT_RELA)

    def relocations(self, tables: Column | None = None) -> Relocations:
        """The rows of some of `relocation_tables`, or of all, in the order of the file."""
        tables = self.relocation_tables if tables is None else tables
        return self._read_relocations(whole_tables(self.layouts, tables, self.sections.size))

    def relocation_batches(self, tables: Column, rows: int) -> Iterator[Relocations]:
        """The same, at most `rows` at a time."""
        return map(
            self._read_relocations, whole_tables(self.layouts, tables, self.sections.size).batches(rows)
        )

    def _read_relocations(self, ranges: RelaRanges) -> Relocations:
        (tables, first, counts), size = ranges, self.layouts.rela.size
        extents = rows_of(self.sections.offset[tables] + first * size, counts * size)
        offset, types, symbol, addend = unpack_rela(
            self.layouts, [self.view[at : at + n] for at, n in extents]
        )
        table = np.repeat(tables, counts)
        limits = self.sections.size[self.sections.link[tables]] // self.layouts.symbol.size
        limits[self.sections.link[tables] == 0] = 0
        strays = symbol >= np.repeat(np.maximum(limits, 1), counts)
        if strays.any():
            raise self._damaged(int(table[strays][0]), f"there is no symbol {symbol[strays][0]}")
        return Relocations(offset, types, symbol, addend, table)

    def group(self, index: int) -> tuple[int, Column]:
        """The flags and the member sections of a SHT_GROUP section."""
        data = self.stored_bytes(index)
        words = np.frombuffer(data, "<u4", len(data) // 4).astype(np.int64)
        if len(data) % 4 or not len(words) or words[1:].max(initial=0) >= row_count(self.sections):
            raise self._damaged(index, "it is not a list of sections")
        return int(words[0]), words[1:]

    def packed_relative_places(self, index: int) -> Column:
        """The addresses in a SHT_RELR section. An even word is one; an odd word is a bitmap of the next."""
        size = self.layouts.word_size
        data = self.stored_bytes(index)
        if len(data) % size or (len(data) and data[0] & 1):
            raise self._damaged(index, "it is not a list of packed relocations")
        words = np.frombuffer(data, f"<u{size}").astype(np.int64)
        rows = np.arange(len(words))
        last_address = np.maximum.accumulate(np.where(words & 1, 0, rows))
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").reshape(-1, 8 * size)
        is_address = rows == last_address
        bits[is_address] = 0
        bits[:, 0] = is_address
        row, bit = np.nonzero(bits)
        earlier_bitmaps = np.maximum(row - last_address[row] - 1, 0)
        places: Column = words[last_address[row]] + size * (earlier_bitmaps * (8 * size - 1) + bit)
        return places

    def read_symbols(self, index: int) -> SymbolTable:
        """As `symbol_table`, but the file does not keep it."""
        records = self.records(index, self.layouts.symbol) if index else ()
        if not len(records):
            zero = np.zeros(1, np.int64)
            return SymbolTable(zero, zero, zero, zero, zero, zero, zero, b"\0")
        name, value, size, info, other, stored = columns_of(
            np.asarray(records), "st_name", "st_value", "st_size", "st_info", "st_other", "st_shndx"
        )
        section = symbol_sections(stored, row_count(self.sections))
        if (extended := stored == elf.SHN_XINDEX).any():
            section[extended] = self.extended_indices(index)[extended]
        if section.max() >= row_count(self.sections):
            raise self._damaged(index, f"symbol {section.argmax()} is in a section that does not exist")
        strings = self._strings(int(self.sections.link[index]), name)
        return SymbolTable(name, value, size, info & 0xF, info >> 4, other, section, strings)

    def extended_indices(self, symbol_table: int) -> NDArray[np.uint32]:
        """For each symbol, the section that SHN_XINDEX stands for."""
        count = self.sections.size[symbol_table] // self.layouts.symbol.size
        fits = (self.sections.link == symbol_table) & (self.sections.size == 4 * count)
        tables = np.flatnonzero((self.sections.type == elf.SHT_SYMTAB_SHNDX) & fits)
        if not len(tables):
            raise self._damaged(symbol_table, "its table of large section numbers is missing")
        return np.frombuffer(self.stored_bytes(tables[0]), "<u4")

    def _strings(self, index: int, offsets: Column) -> bytes:
        """A string table, in which each of `offsets` starts a terminated string."""
        strings = bytes(self.string_table(index))
        if offsets.max() >= len(strings):
            raise self._damaged(index, "a name runs past its end")
        self.check_name_sharing(index, strings, offsets)
        return strings

    def check_name_sharing(self, index: int, strings: Buffer, offsets: Column | list[int]) -> None:
        """`offsets` lie within the string table."""
        limit = MAX_NAME_SHARING * len(self.view)
        if len(offsets) * len(strings) <= limit:
            return
        # Only with a stretch of 256 bytes and no NUL can the names be far longer than the table.
        blocks = np.frombuffer(strings, np.uint8, len(strings) & ~0xFF).reshape(-1, 256)
        if blocks.all(axis=1).any():
            ends = np.flatnonzero(np.frombuffer(strings, np.uint8) == 0)
            if (ends[np.searchsorted(ends, offsets)] - offsets).sum() > limit:
                raise self._damaged(index, "too many names share its bytes")

    def _damaged(self, index: int, cause: str) -> LarchError:
        return damaged_section(self.name, index, cause)


def open_files(source: Source, failures: list[Diagnostic]) -> Iterator[ElfFile]:
    """The file itself, or each member of an archive. What cannot be read goes to `failures`."""
    for file in open_unchecked(source, failures):
        with collecting(failures):
            yield file.checked()


def open_unchecked(source: Source, failures: list[Diagnostic]) -> Iterator[ElfFile]:
    """The same, with only their ELF headers read."""
    # For thousands of small files, `collecting` would take a tenth of the time.
    try:
        name, data = open_source(source)
        if not is_archive(data):
            yield ElfFile(name, data)
            return
        for member in Archive(name, data).members():
            try:
                yield open_member(member)
            except LarchError as failure:
                failures.extend(failure.diagnostics)
    except LarchError as failure:
        failures.extend(failure.diagnostics)


def open_member(member: Member) -> ElfFile:
    return ElfFile(member.label, member.contents, in_archive=True)


@contextmanager
def collecting(failures: list[Diagnostic]) -> Iterator[None]:
    """Notes bad input and goes on, so that one run reports it all."""
    try:
        yield
    except LarchError as failure:
        failures.extend(failure.diagnostics)
