"""Writing an ELF file from tables of sections. Under -r it may have a million."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, count, pairwise

import numpy as np

from larch_relax.columns import NO_ROWS, Column, column, join, rows_of, starts_of
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import (
    MAX_FILE_ALIGNMENT,
    FileHeader,
    Section,
    Segment,
    append_terminated,
    file_end,
    file_header,
    null_section,
    program_header,
)
from larch_relax.files import Buffer
from larch_relax.relax.padding import Alignments, plan_padding
from larch_relax.tuples import NamedTuple

_HEADER_MEMBERS = {
    "sh_type": "type",
    "sh_flags": "flags",
    "sh_addr": "address",
    "sh_size": "size",
    "sh_link": "link",
    "sh_info": "info",
    "sh_addralign": "align",
    "sh_entsize": "entry_size",
}


class SectionTable(NamedTuple):
    """Sections whose bytes are in one buffer. A number stands for a column that holds nothing else."""

    names: Sequence[bytes]
    data: Buffer
    start: Column | int
    size: Column | int
    type: Column | int
    flags: Column | int = 0
    align: Column | int = 1
    link: Column | int = 0
    info: Column | int = 0
    entry_size: Column | int = 0
    address: Column | int = 0
    padding: Column | int = 0
    """How many bytes in front of `start` are zeros."""

    @classmethod
    def of(cls, section: Section) -> "SectionTable":
        name, kind, data, flags, align, link, info, entry_size, _, address = section
        return cls([name], data, 0, section.size, kind, flags, align, link, info, entry_size, address)

    def take(self, rows: slice) -> "SectionTable":
        members = (member if isinstance(member, int) else member[rows] for member in self[2:])
        return SectionTable(self.names[rows], self.data, *members)


def section_count(tables: Sequence[SectionTable]) -> int:
    return sum(len(table.names) for table in tables)


def packed(first: int, sizes: Column, aligns: Column) -> Column:
    """Where each section starts if they follow each other in a file, from offset `first` on."""
    boundaries = np.minimum(aligns, MAX_FILE_ALIGNMENT)
    padding = plan_padding(first, join([column([0]), sizes])[:-1], Alignments(boundaries, 0 * sizes))
    return first + starts_of(sizes + padding) + padding


def place_sections(
    layouts: Layouts, sizes: Column, aligns: Column, fixed_offsets: Column, segments: Sequence[Segment]
) -> Column:
    """Their offsets in `write_with_sections`, which do not depend on the sections behind them."""
    fixed, headers_end = len(fixed_offsets), layouts.header.size + len(segments) * layouts.segment.size
    end = int((fixed_offsets + sizes[:fixed]).max(initial=headers_end))
    end = max([end, *(file_end(segment) for segment in segments if segment.file_size)])
    return join([fixed_offsets, packed(end, sizes[fixed:], aligns[fixed:])])


def write_with_sections(
    layouts: Layouts,
    header: FileHeader,
    tables: Sequence[SectionTable],
    fixed_offsets: Column = NO_ROWS,
    segments: Sequence[Segment] = (),
) -> list[Buffer]:
    """Gives the file in pieces. The sections take indices from 1, and .shstrtab follows them.

    The first sections go at `fixed_offsets`, which must not overlap; the rest are packed behind.
    """
    strings, name_offsets = _string_table(
        [*chain.from_iterable(table.names for table in tables), b".shstrtab"]
    )
    sections = _Sections([*tables, SectionTable.of(Section(b".shstrtab", elf.SHT_STRTAB, strings))])

    segment_table = b"".join(program_header(layouts, segment) for segment in segments)
    position, sizes = layouts.header.size + len(segment_table), sections.stored
    offsets = place_sections(layouts, sizes, sections.member("align"), fixed_offsets, segments)
    end, total = int(offsets[-1] + sizes[-1]), len(offsets) + 1
    table_offset = end + -end % layouts.word_size

    records = np.empty(len(offsets), layouts.section.dtype)
    records["sh_name"], records["sh_offset"] = name_offsets, offsets
    for field, member in _HEADER_MEMBERS.items():
        records[field] = sections.member(member)
    return [
        file_header(layouts, header, len(segments), table_offset, total),
        segment_table,
        *sections.pieces(offsets, position),
        bytes(table_offset - end),
        null_section(layouts, total),
        records.view(np.uint8).data,
    ]


def write_segments_only(
    layouts: Layouts,
    header: FileHeader,
    tables: Sequence[SectionTable],
    offsets: Column,
    segments: Sequence[Segment],
) -> list[Buffer]:
    """As `write_with_sections`, without section headers and without the sections that have no offset."""
    headers = file_header(layouts, header, len(segments), table_offset=0, count=0)
    headers += b"".join(program_header(layouts, segment) for segment in segments)
    chunks = [headers, *_Sections(tables).pieces(offsets, len(headers))]
    end = max((segment.offset + segment.file_size for segment in segments), default=0)
    return [*chunks, bytes(max(end - sum(map(len, chunks)), 0))]


def _string_table(names: list[bytes]) -> tuple[Buffer, Column]:
    """Holds each name once. Also gives their offsets."""
    first_rows = {b"": -1}
    rows = np.fromiter(map(first_rows.setdefault, names, count()), np.int64, len(names))
    sizes = (np.fromiter(map(len, names), np.int64, len(names)) + 1) * (rows == np.arange(len(rows)))
    append_terminated(table := bytearray(), list(first_rows))
    return table, np.append(1 + starts_of(sizes), 0)[rows]


class _Sections:
    """Several tables as one."""

    def __init__(self, tables: Sequence[SectionTable]) -> None:
        self.tables, self.bounds = tables, [0, *accumulate(len(table.names) for table in tables)]
        self.stored: Column = self.member("size") * (self.member("type") != elf.SHT_NOBITS)
        """The bytes that each has in the file."""

    def member(self, name: str) -> Column:
        values = np.empty(self.bounds[-1], np.int64)
        for table, (first, end) in zip(self.tables, pairwise(self.bounds), strict=True):
            values[first:end] = getattr(table, name)
        return values

    def pieces(self, offsets: Column, position: int) -> Iterator[Buffer]:
        """The file from `position` on. Neighbours that are as far apart in their buffer are one piece."""
        rows = self.stored[: len(offsets)].nonzero()[0]
        rows = rows[offsets[rows].argsort(kind="stable")]
        offsets, starts, sizes = offsets[rows], self.member("start")[rows], self.stored[rows]
        sources, shifts = column(self.bounds).searchsorted(rows, "right") - 1, starts - offsets
        gaps = offsets - np.append(position, offsets + sizes)[:-1]
        is_first = np.ones(len(rows) + 1, bool)
        is_first[1:-1] = (sources[1:] != sources[:-1]) | (shifts[1:] != shifts[:-1])
        is_first[:-1] |= gaps > self.member("padding")[rows]
        firsts, views = is_first[:-1], [memoryview(table.data) for table in self.tables]
        ends = (starts + sizes)[is_first[1:]]
        for gap, source, start, end in rows_of(gaps[firsts], sources[firsts], starts[firsts], ends):
            yield bytes(gap)
            yield views[source][start:end]
