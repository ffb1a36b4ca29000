"""What `dump` shows of one file, chosen by its options and not yet formatted."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property

import numpy as np
from elftools.elf import enums

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, is_any, join_tables, mask_of, row_count, starts_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import Relocations
from larch_relax.errors import error, printable
from larch_relax.inspect.dump.members import members_of, own_symbol_tables
from larch_relax.objects.alignment import plan_sections
from larch_relax.relax.padding import decode_alignments
from larch_relax.relax.patching import read_words
from larch_relax.tuples import NamedTuple

BATCH_ROWS = 1 << 14
"""Small enough for a batch's columns to stay in the processor's cache."""
FILE_TYPES = {elf.ET_REL: "object", elf.ET_EXEC: "executable", elf.ET_DYN: "shared library or PIE"}
_DATA_TYPES = (elf.SHT_PROGBITS, elf.SHT_PREINIT_ARRAY, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY)
FLAG_LETTERS = {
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
    demangle: bool = False
    source_text: bool = False
    source_folders: tuple[str, ...] = ()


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


class SectionSummaries(NamedTuple):
    """`number` and `offset` are those in the section's own file."""

    section: Column
    number: Column
    type: Column
    flags: Column
    address: Column
    offset: Column
    size: Column
    align: Column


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
        _ = file.section_strings
        self.relocation_tables = file.relocation_tables
        self.members = members_of(file)
        if len(self.members.files) > 1 and self.digits > 8:
            raise error(file.name, "a section this large would widen the columns of the other files")
        self.label_table = [0, *self.symbol_tables][-1]

    @cached_property
    def chosen(self) -> Mask:
        """The sections that pass the filter."""
        patterns = self.options.section_patterns
        if not patterns:
            return np.ones(row_count(self.file.sections), bool)

        @cache
        def passes(name: bytes) -> bool:
            text = printable(name)
            return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)

        return np.array(list(map(passes, self.file.section_names)), bool)

    def named(self, *names: bytes) -> Mask:
        return np.array([name in names for name in self.file.section_names], bool)

    @cached_property
    def has_bytes(self) -> Mask:
        sections = self.file.sections
        return sections.stored & ~self.file.compressed & (sections.size > 0) & self.options.disassemble

    @cached_property
    def code_sections(self) -> Column:
        """The sections to disassemble."""
        return np.flatnonzero(self.has_bytes & self.file.sections.flagged(elf.SHF_EXECINSTR) & self.chosen)

    @cached_property
    def data_sections(self) -> Column:
        """Those to show as bytes: all that a filter names, or else the program's own data."""
        sections = self.file.sections
        shown = self.has_bytes & ~sections.flagged(elf.SHF_EXECINSTR) & self.chosen
        if not self.options.section_patterns:
            shown &= sections.flagged(elf.SHF_ALLOC) & is_any(sections.type, *_DATA_TYPES)
            shown &= ~self.named(b".eh_frame", b".eh_frame_hdr")
        return np.flatnonzero(shown)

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

    @cached_property
    def dynamic_relocations(self) -> Rows:
        """Of a linked file, by address."""
        sections = self.file.sections
        tables = self.relocation_tables[sections.flagged(elf.SHF_ALLOC)[self.relocation_tables]]
        rows = self._with_sections(self.file.relocations(tables))
        return take(rows, np.argsort(rows.offset, kind="stable"))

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

    def section_summaries(self) -> SectionSummaries:
        number = np.arange(len(self.chosen)) - self.members.first_section[self.members.of_section]
        indices = np.flatnonzero(self.chosen & (number > 0))
        rows = take(self.file.stored_sections, indices)
        offset = rows.offset - self.members.start[self.members.of_section[indices]]
        return SectionSummaries(
            indices, number[indices], rows.type, rows.flags, rows.address, offset, rows.size, rows.align
        )

    def symbol_batches(self, table: int) -> Iterator[tuple[Column, Column]]:
        """The indices of the symbols that pass the filter, and which of `own_symbol_tables` each is from."""
        shown = self.chosen[np.maximum(self.symbol_tables[table].section, 0)]
        _, firsts = own_symbol_tables(self.file, table)
        shown[firsts] = False
        indices = np.flatnonzero(shown)
        for start in range(0, len(indices), BATCH_ROWS):
            rows = indices[start : start + BATCH_ROWS]
            yield rows, np.searchsorted(firsts, rows) - 1
