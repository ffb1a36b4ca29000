"""What `dump` shows of one file, chosen by its options and not yet formatted."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import numpy as np
from elftools.elf import enums

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, join_tables, mask_of, row_count, starts_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import Relocations
from larch_relax.errors import error, printable
from larch_relax.objects.alignment import plan_sections
from larch_relax.relax.padding import decode_alignments
from larch_relax.relax.patching import read_words

BATCH_ROWS = 1 << 14
"""Small enough for a batch's columns to stay in the processor's cache."""
FILE_TYPES = {elf.ET_REL: "object", elf.ET_EXEC: "executable", elf.ET_DYN: "shared library or PIE"}
_FLAG_LETTERS = {
    elf.SHF_WRITE: "W", elf.SHF_ALLOC: "A", elf.SHF_EXECINSTR: "X", elf.SHF_MERGE: "M", elf.SHF_STRINGS: "S",
    elf.SHF_INFO_LINK: "I", elf.SHF_LINK_ORDER: "L", elf.SHF_GROUP: "G", elf.SHF_TLS: "T",
    elf.SHF_COMPRESSED: "C", elf.SHF_GNU_RETAIN: "R", elf.SHF_EXCLUDE: "E",
}  # fmt: skip


def _names_by_number(enum: Mapping[str, int], prefix: str) -> dict[int, str]:
    return {number: name.removeprefix(prefix) for name, number in enum.items() if name.startswith(prefix)}


SECTION_TYPES = _names_by_number(enums.ENUM_SH_TYPE_BASE, "SHT_") | {elf.SHT_CREL: "CREL"}
SYMBOL_TYPES = _names_by_number(enums.ENUM_ST_INFO_TYPE, "STT_") | {elf.STT_GNU_IFUNC: "IFUNC"}
BINDINGS = _names_by_number(enums.ENUM_ST_INFO_BIND, "STB_") | {elf.STB_GNU_UNIQUE: "UNIQUE"}
VISIBILITIES = _names_by_number(enums.ENUM_ST_VISIBILITY, "STV_")


class Options(NamedTuple):
    """`section_patterns` are shell patterns. Empty filters let everything through."""

    relocations: bool = True
    sections: bool = False
    symbols: bool = False
    disassemble: bool = False
    source_lines: bool = False
    section_patterns: tuple[str, ...] = ()
    types: frozenset[int] = frozenset()
    address: int | None = None


class Rows(NamedTuple):
    """`section` is the one that is patched. In a linked file `offset` is an address."""

    offset: Column
    type: Column
    symbol: Column
    addend: Column
    table: Column
    section: Column


class Preview(NamedTuple):
    """Each well-formed ALIGN, by position, with the address that its first NOP would get."""

    position: Column
    section: Column
    address: Column
    kept: Column
    deleted: Column


class SectionSummary(NamedTuple):
    number: int
    name: bytes
    type: str
    flags: str
    address: int
    offset: int
    size: int
    align: int


class Listing:
    def __init__(self, file: ElfFile, options: Options) -> None:
        self.file = file
        self.options = options
        if not row_count(file.sections):
            raise error(file.name, "this file has no section table, so there is nothing to list")
        if options.address is not None and not file.is_object:
            raise error(file.name, "--at previews objects, but this file is linked already")
        # Reading these now finds most damage before anything of the file is written.
        self.symbol_tables = {table: file.symbol_table(table) for table in file.symbol_tables}
        self.section_names = file.section_names
        self.relocation_tables = file.relocation_tables

    @cached_property
    def chosen(self) -> Mask:
        """The sections that pass the filter."""
        patterns = self.options.section_patterns
        if not patterns:
            return np.ones(row_count(self.file.sections), bool)
        names = map(printable, self.section_names)
        return np.array([any(name == p or fnmatchcase(name, p) for p in patterns) for name in names], bool)

    @cached_property
    def code_sections(self) -> Column:
        """The sections to disassemble."""
        sections = self.file.sections
        is_code = sections.flagged(elf.SHF_EXECINSTR) & sections.stored & ~self.file.compressed
        return np.flatnonzero(is_code & self.chosen & (sections.size > 0) & self.options.disassemble)

    @cached_property
    def origins(self) -> Column:
        """What offsets and symbol values in each section count from."""
        return self.file.sections.address * (not self.file.is_object)

    @cached_property
    def bases(self) -> Column:
        """A position is a section's base plus an offset in it, and so sorts by section first."""
        return starts_of(self._stored_sizes + 1)

    @cached_property
    def _stored_sizes(self) -> Column:
        return self.file.sections.size * self.file.sections.stored

    def positions(self, sections: Column, offsets: Column) -> Column:
        """An offset outside its section gets the nearest position inside."""
        room = self._stored_sizes[sections]
        positions: Column = self.bases[sections] + np.clip(offsets - self.origins[sections], 0, room)
        return positions

    @cached_property
    def digits(self) -> int:
        """How many hexadecimal digits the file's offsets or addresses need."""
        ends = self.origins + self.file.sections.size
        return 16 if (ends >> 32).any() else 8

    def batches(self) -> Iterator[Rows]:
        """The relocations that pass the filters, in the order of the file."""
        for rows in self._unfiltered_batches(self.chosen):
            if row_count(rows := self.filtered(rows)):
                yield rows

    def filtered(self, rows: Rows) -> Rows:
        if self.options.section_patterns:
            rows = take(rows, self.chosen[rows.section] | self.chosen[rows.table])
        if self.options.types:
            rows = take(rows, np.isin(rows.type, list(self.options.types)))
        return rows

    def _unfiltered_batches(self, chosen: Mask) -> Iterator[Rows]:
        file = self.file
        tables = self.relocation_tables
        if file.is_object:
            tables = tables[chosen[tables] | chosen[file.sections.info[tables]]]
        for rows in file.relocation_batches(tables, BATCH_ROWS):
            yield self._with_sections(rows)
        for table in np.flatnonzero(file.sections.type == elf.SHT_RELR).tolist():
            yield self._with_sections(self._unpacked(table))

    def _with_sections(self, rows: Relocations) -> Rows:
        sections = self.file.sections
        section = sections.info[rows.table]
        if not self.file.is_object:
            for_loader = (sections.flagged(elf.SHF_ALLOC) | (sections.type == elf.SHT_RELR))[rows.table]
            section = np.where(for_loader, sections.containing(rows.offset), section)
        return Rows(rows.offset, rows.type, rows.symbol, rows.addend, rows.table, section)

    def _unpacked(self, table: int) -> Relocations:
        """The addend of a packed relocation is the word at its place."""
        sections, size = self.file.sections, self.file.layouts.word_size
        places = self.file.packed_relative_places(table)
        section = sections.containing(places)
        offsets = places - sections.address[section]
        stored = sections.stored[section] & (offsets + size <= sections.size[section])
        addends, zeros = np.zeros((2, len(places)), np.int64)
        data = np.frombuffer(self.file.view, np.uint8)
        addends[stored] = read_words(data, (sections.offset[section] + offsets)[stored], size)
        return Relocations(places, zeros + r.RELATIVE.number, zeros, addends, zeros + table)

    def relocations_of(self, sections: Column) -> Rows:
        """All relocations of those sections, whatever the filters."""
        wanted = mask_of(row_count(self.file.sections), sections)
        return join_tables(
            Rows, [take(rows, wanted[rows.section]) for rows in self._unfiltered_batches(wanted)]
        )

    def symbol_tables_of(self, rows: Rows) -> Column:
        return self.file.sections.link[rows.table]

    @cached_property
    def preview(self) -> Preview:
        """Each section on its own, placed at exactly the address given."""
        start = self.options.address or 0
        rows = join_tables(
            Rows, [take(rows, rows.type == r.ALIGN.number) for rows in self._unfiltered_batches(self.chosen)]
        )
        rows = take(rows, decode_alignments(rows.symbol > 0, rows.addend).boundary > 0)
        rows = take(rows, np.lexsort((rows.offset, rows.section)))
        alignments = decode_alignments(rows.symbol > 0, rows.addend)
        addresses, kept = plan_sections(rows.section, rows.offset, alignments, start)
        position = self.positions(rows.section, rows.offset)
        return Preview(position, rows.section, addresses, kept, alignments.boundary - 4 - kept)

    def preview_of(self, rows: Rows) -> tuple[Column, Preview]:
        """Which rows have a preview, and those previews."""
        aligns = np.flatnonzero(rows.type == r.ALIGN.number)
        aligns = aligns[decode_alignments(rows.symbol[aligns] > 0, rows.addend[aligns]).boundary > 0]
        positions = self.positions(rows.section[aligns], rows.offset[aligns])
        return aligns, take(self.preview, np.searchsorted(self.preview.position, positions))

    def section_summaries(self) -> Iterator[SectionSummary]:
        indices = np.flatnonzero(self.chosen[1:]) + 1
        rows = take(self.file.stored_sections, indices)
        members = (indices, rows.type, rows.flags, rows.address, rows.offset, rows.size, rows.align)
        for index, kind, flags, *numbers in np.array(members).view(np.uint64).T.tolist():
            letters = "".join(letter for flag, letter in _FLAG_LETTERS.items() if flags & flag)
            name = self.section_names[index]
            yield SectionSummary(index, name, SECTION_TYPES.get(kind, hex(kind)), letters, *numbers)

    def symbol_batches(self, table: int) -> Iterator[Column]:
        """The indices of the symbols that pass the filter."""
        section = self.symbol_tables[table].section
        indices = np.flatnonzero(self.chosen[np.maximum(section[1:], 0)]) + 1
        return (indices[start : start + BATCH_ROWS] for start in range(0, len(indices), BATCH_ROWS))
