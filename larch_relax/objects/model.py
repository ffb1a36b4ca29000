"""Relocatable objects with their tables joined, and their sections laid end to end in one buffer.

A position is an offset in that buffer: a section's base plus an offset in the section.
Section, symbol and relocation numbers run on from file to file. Section 0 and symbol 0 still mean none.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.columns import (
    Bytes,
    Column,
    Mask,
    is_any,
    join,
    join_tables,
    row_count,
    rows_of,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import Relocations, SectionHeaders, SymbolTable, as_text
from larch_relax.errors import error
from larch_relax.objects.findings import Finding
from larch_relax.relax.padding import Alignments, decode_alignments
from larch_relax.relax.patching import read_uleb128, read_words
from larch_relax.tuples import NamedTuple

_GAP = 16
"""Between sections, so that an end is not the next start, and a read that runs over stays in the buffer."""
_TABLE_TYPES = (
    elf.SHT_NULL,
    elf.SHT_SYMTAB,
    elf.SHT_STRTAB,
    elf.SHT_RELA,
    elf.SHT_GROUP,
    elf.SHT_SYMTAB_SHNDX,
)
_UNKNOWN_TYPE = max(r.BY_NUMBER) + 1


def per_type(describe: Callable[[r.Reloc], int], unknown: int = 0) -> Callable[[Column], Column]:
    """Turns a fact about a relocation type into a look-up for a column of type numbers."""
    rows = map(r.BY_NUMBER.get, range(_UNKNOWN_TYPE + 1))
    table = np.array([unknown if row is None else describe(row) for row in rows], np.int64)
    return lambda types: table.take(types, mode="clip")


use_of = per_type(lambda row: row.use, unknown=-1)
sign_of = per_type(lambda row: row.value(1, 0) if row.use is r.Use.ACCUMULATE else 0)
_width_of = per_type(lambda row: row.field.size)
_is_uleb128 = per_type(lambda row: row.field is fields.ULEB128)


class InputRelocations(NamedTuple):
    """Relocations, sorted by `position`. Each patches `width` bytes of `section`."""

    offset: Column
    type: Column
    symbol: Column
    addend: Column
    table: Column
    section: Column
    position: Column
    width: Column


class Objects:
    def __init__(self, files: Sequence[ElfFile]) -> None:
        for file in files:
            if not file.is_object:
                raise error(file.name, "this is a linked file, not a relocatable object")
            if not row_count(file.sections):
                raise error(file.name, "this object has no section table")
        self.files = files
        self.in_archive: Mask = np.array([file.in_archive for file in files], bool)
        """The files that are not known to be in a link."""
        counts = np.array([row_count(file.sections) for file in files], np.int64)
        self.first_section = starts_of(counts)
        self.file_of_section = np.repeat(np.arange(len(files)), counts)
        self.sections = join_tables(SectionHeaders, [_inflated_sections(file) for file in files])
        self.has_bytes = self.sections.stored & ~is_any(self.sections.type, *_TABLE_TYPES)
        self._sizes = self.sections.size * (self.has_bytes | (self.sections.type == elf.SHT_NOBITS))
        self.bases, self.data = self._lay_out()
        counts = np.array([len(file.symbols) for file in files], np.int64)
        self.first_symbol = starts_of(counts)
        self.file_of_symbol = np.repeat(np.arange(len(files)), counts)
        self.symbols = self._join_symbols()
        self.relocations, self.out_of_bounds = self._join_relocations()
        """`out_of_bounds` holds those that lie outside their section. They are not in `relocations`."""

    def _lay_out(self) -> tuple[Column, Bytes]:
        """Sections without bytes come last, past the end of the data."""
        sizes = self._sizes
        if sizes.sum(dtype=float) > 1 << 60:
            raise error(self.files[self.file_of_section[sizes.argmax()]].name, "the sections are too large")
        rooms = (sizes + 2 * _GAP - 1) & -_GAP
        stored_size = rooms[self.has_bytes].sum()
        bases = np.where(
            self.has_bytes,
            starts_of(rooms * self.has_bytes),
            stored_size + starts_of(rooms * ~self.has_bytes),
        )
        data = np.zeros(stored_size + _GAP, np.uint8)
        filled = np.flatnonzero(self.has_bytes & (sizes > 0))
        file = self.file_of_section[filled]
        members = (file, filled - self.first_section[file], bases[filled], sizes[filled])
        view = data.data
        for file_number, index, base, size in rows_of(*members):
            view[base : base + size] = self.files[file_number].contents(index)
        return bases, data

    def _join_symbols(self) -> SymbolTable:
        tables = [file.symbols for file in self.files]
        members = ("name", "value", "size", "type", "binding", "other", "section")
        name, value, size, kind, binding, other, section = (
            join([getattr(table, member) for table in tables]) for member in members
        )
        first_name = starts_of(np.array([len(table.strings) for table in tables], np.int64))
        name = name + first_name[self.file_of_symbol]
        section = section + (section > 0) * self.first_section[self.file_of_symbol]
        return SymbolTable(
            name, value, size, kind, binding, other, section, b"".join(t.strings for t in tables)
        )

    def _join_relocations(self) -> tuple[InputRelocations, InputRelocations]:
        parts = [file.relocations() for file in self.files]
        rows = join_tables(Relocations, parts)
        symbol, table = rows.symbol, rows.table
        if len(parts) > 1:
            file = np.repeat(np.arange(len(parts)), [row_count(part) for part in parts])
            symbol, table = symbol + (symbol > 0) * self.first_symbol[file], table + self.first_section[file]
        section = (self.sections.info + self.first_section[self.file_of_section])[table]
        position, width = self.bases[section] + rows.offset, _width_of(rows.type)
        room = self._sizes[section] - rows.offset
        inside = (rows.offset >= 0) & (room >= width)
        inside &= self.has_bytes[section] | (rows.type == r.NONE.number)
        numbers = np.flatnonzero(inside & (_is_uleb128(rows.type) > 0))
        width[numbers] = read_uleb128(self.data, position[numbers])[1]
        inside &= room >= width
        relocs = InputRelocations(
            rows.offset, rows.type, symbol, rows.addend, table, section, position, width
        )
        out_of_bounds = take(relocs, ~inside)
        relocs = take(relocs, inside) if row_count(out_of_bounds) else relocs
        if (relocs.position[1:] < relocs.position[:-1]).any():
            relocs = take(relocs, np.argsort(relocs.position, kind="stable"))
        return relocs, out_of_bounds

    @cached_property
    def section_names(self) -> list[bytes]:
        return [name for file in self.files for name in file.section_names]

    def named(self, *names: bytes) -> Mask:
        """The sections that have one of these names."""
        return np.array([name in names for name in self.section_names], bool)

    @cached_property
    def groups(self) -> Column:
        """For each section, the SHT_GROUP section of the COMDAT group that it is in, or 0."""
        groups = np.zeros(row_count(self.sections), np.int64)
        for group in np.flatnonzero(self.sections.type == elf.SHT_GROUP).tolist():
            file_number = self.file_of_section[group]
            file, first = self.files[file_number], self.first_section[file_number]
            flags, members = file.group(group - first)
            groups[members + first] = group * (flags & elf.GRP_COMDAT)
        return groups

    @cached_property
    def aligns(self) -> tuple[Column, Alignments]:
        """The rows that are R_LARCH_ALIGN, and what each asks for."""
        relocations = self.relocations
        rows = np.flatnonzero(relocations.type == r.ALIGN.number)
        return rows, decode_alignments(relocations.symbol[rows] > 0, relocations.addend[rows])

    @cached_property
    def merged(self) -> Mask:
        """The sections whose strings or constants a linker may share and move one by one."""
        merged = self.sections.flagged(elf.SHF_MERGE) & (self.sections.entry_size > 0) & self.has_bytes
        merged[self.relocations.section] = False
        return merged

    def target_places(self, rows: Column) -> tuple[Column, Column]:
        positions, distances = self.all_target_places
        return positions[rows], distances[rows]

    @cached_property
    def all_target_places(self) -> tuple[Column, Column]:
        """The position that each relocation's target moves with, and how far past it the target is.

        The addend of a section symbol picks a byte of the section. Any other addend is a fixed distance.
        """
        symbols, symbol, addend = self.symbols, self.relocations.symbol, self.relocations.addend
        section, value = np.maximum(symbols.section[symbol], 0), symbols.value[symbol]
        picked = value + addend * (symbols.type[symbol] == elf.STT_SECTION)
        offset = np.clip(picked, 0, self._sizes[section])
        return self.bases[section] + offset, value + addend - offset

    def marked(self, rows: Column) -> Mask:
        """Which of the rows have an R_LARCH_RELAX at their position."""
        relocations = self.relocations
        return np.isin(relocations.position[rows], relocations.position[relocations.type == r.RELAX.number])

    def sections_at(self, positions: Column) -> Column:
        """Of positions in the data."""
        sections = np.flatnonzero(self.has_bytes)
        return sections[np.searchsorted(self.bases[sections], positions, "right") - 1]

    def out_of_bounds_findings(self) -> Iterator[Finding]:
        for section, offset, number in rows_of(
            self.out_of_bounds.section, self.out_of_bounds.offset, self.out_of_bounds.type
        ):
            message = f"{r.type_name(number)} lies outside the bytes of its section"
            yield self.finding("outside-section", section, offset, message)

    def refuse_out_of_bounds(self) -> None:
        """But for R_LARCH_NONE, which `ld -r` leaves behind the end of `.eh_frame`."""
        for number, finding in zip(self.out_of_bounds.type, self.out_of_bounds_findings(), strict=True):
            if number != r.NONE.number:
                raise error(finding.place, finding.message)

    def words(self, positions: Column) -> Column:
        return read_words(self.data, positions)

    def symbol_name(self, symbol: int, addend: int = 0) -> str:
        """For a message."""
        name, section = self.symbols.name_of(symbol), self.symbols.section[symbol]
        if not name and section > 0:
            name = self.section_names[section]
        if not name:
            return hex(addend)
        return as_text(name) + (f"{addend:+#x}" if addend else "")

    def target_name(self, row: int) -> str:
        return self.symbol_name(int(self.relocations.symbol[row]), int(self.relocations.addend[row]))

    def is_alloc(self, rows: Column) -> Mask:
        """Which relocations patch something that is in memory when the program runs."""
        is_alloc: Mask = self.sections.flags[self.relocations.section[rows]] & elf.SHF_ALLOC > 0
        return is_alloc

    def is_undefined_weak(self, rows: Column) -> Mask:
        """Which relocations may be for a symbol that nothing defines. A linker may rewrite such a branch."""
        symbol = self.relocations.symbol[rows]
        is_weak: Mask = self.symbols.binding[symbol] == elf.STB_WEAK
        return is_weak & np.equal(self.symbols.section[symbol], 0)

    def finding(self, kind: str, section: int, offset: int | None, message: str) -> Finding:
        file = self.files[self.file_of_section[section]]
        return Finding(kind, file.name, as_text(self.section_names[section]), offset, message)

    def in_order(self, findings: Iterable[Finding]) -> list[Finding]:
        """By file, section and offset, with no repeats."""
        order = {file.name: number for number, file in enumerate(self.files)}
        return sorted(
            dict.fromkeys(findings), key=lambda f: (order.get(f.file, 0), f.section or "", f.offset or 0)
        )

    def finding_at(self, kind: str, row: int, message: str) -> Finding:
        return self.finding(
            kind, int(self.relocations.section[row]), int(self.relocations.offset[row]), message
        )


def _inflated_sections(file: ElfFile) -> SectionHeaders:
    if not file.compressed.any():
        return file.sections
    size, align = file.sections.size.copy(), file.sections.align.copy()
    for index in np.flatnonzero(file.compressed).tolist():
        contents, align[index] = file.inflated(index)
        size[index] = len(contents)
    return file.sections._replace(size=size, align=align)
