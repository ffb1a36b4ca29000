"""CREL, LLVM's compact relocations, which are expanded to RELA as an object is opened.

A table is a ULEB128 header, `count << 3 | has_addends << 2 | shift`, and then the relocations. Each starts
with a ULEB128, `offset_delta >> shift << 3 | flags`. The three flags say which of the symbol, the type and
the addend change, and an SLEB128 delta follows for each that does.
"""

from itertools import pairwise

import numpy as np

from larch_relax.columns import Column, Mask, column, rows_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.elf.header import Header
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.rela import pack_rela
from larch_relax.elf.sections import SectionReader, damaged_section

_FLAG_BITS = 3
_HAS_ADDENDS = 4
_MAX_NUMBER_BYTES = 10
_NUMBERS_FOR_FLAGS = column([1 + flags.bit_count() for flags in range(1 << _FLAG_BITS)])


def expand_crel(reader: SectionReader) -> tuple[memoryview, Header] | None:
    """The reader's one file with a SHT_RELA table for each CREL one, or None if it has none.

    The new tables and section headers are appended, so all other offsets and all indices stay.
    """
    (file,), layouts, headers = reader.files, reader.layouts, reader.headers
    tables = np.flatnonzero(headers.type == elf.SHT_CREL)
    if not len(tables):
        return None
    pieces = [file.view[at : at + size] for at, size in rows_of(headers.offset[tables], headers.size[tables])]
    try:
        records, counts = _decode(layouts, pieces)
    except _Damaged as damage:
        raise damaged_section(file.name, int(tables[damage.args[0]]), damage.args[1]) from None
    padding, header = -len(file.view) % layouts.word_size, file.header
    offsets = len(file.view) + padding + layouts.rela.size * running_total(counts)
    table = np.frombuffer(
        file.view, layouts.section.dtype, header.section_count, header.section_offset
    ).copy()
    table["sh_type"][tables], table["sh_offset"][tables] = elf.SHT_RELA, offsets[:-1]
    table["sh_size"][tables], table["sh_entsize"][tables] = np.diff(offsets), layouts.rela.size
    table["sh_addralign"][tables] = layouts.word_size
    data = b"".join((file.view, bytes(padding), records, table.view(np.uint8).data))
    return memoryview(data), header._replace(section_offset=int(offsets[-1]))


class _Damaged(Exception):
    """Has the position of the table, and the cause."""


def _decode(layouts: Layouts, pieces: list[memoryview]) -> tuple[memoryview, Column]:
    """All tables' RELA records, and how many each table has."""
    data, bounds = np.frombuffer(b"".join(pieces), np.uint8), running_total(column(list(map(len, pieces))))

    def refuse(is_damaged: Mask, cause: str) -> None:
        if is_damaged.any():
            raise _Damaged(int(is_damaged.argmax()), cause)

    refuse(np.diff(bounds) == 0, "it has no CREL header")
    refuse(data[bounds[1:] - 1] >= 0x80, "it ends inside a relocation")
    # Every byte belongs to some LEB128 number, so all of them can be split off at once.
    ends = np.flatnonzero(data < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    starts, firsts = ends - lengths, np.searchsorted(ends, bounds, "right")
    refuse(np.maximum.reduceat(lengths, firsts[:-1]) > _MAX_NUMBER_BYTES, "a number is too long")
    low = column(data[starts] & 0x7F)
    places = 7 * (np.arange(len(data)) - np.repeat(starts, lengths))
    high = np.add.reduceat((column(data & 0x7F) << np.maximum(places - 7, 0)) * (places > 0), starts)
    flags, unflagged = low & 7, low >> _FLAG_BITS | high << 7 - _FLAG_BITS
    signed = (low | high << 7) - ((data[ends - 1] >> 6).astype(np.int64) << 7 * lengths)

    counts, shifts = unflagged[firsts[:-1]], flags[firsts[:-1]] & 3
    refuse(flags[firsts[:-1]] & _HAS_ADDENDS == 0, "LoongArch has no relocations without addends")
    rows, found = _relocation_starts(_NUMBERS_FOR_FLAGS[flags].tolist(), firsts.tolist())
    refuse(found != counts, "it does not hold as many relocations as its header says")
    table_starts = np.repeat(running_total(counts)[:-1], counts)

    def accumulated(deltas: Column) -> Column:
        totals = running_total(deltas)
        within: Column = totals[1:] - totals[table_starts]
        return within

    members, at = [], rows.copy()
    for bit in range(_FLAG_BITS):
        changes = flags[rows] >> bit & 1
        at += changes
        members.append(accumulated(signed[at] * changes))
    symbol, kind, addend = members[0] & 0xFFFFFFFF, members[1] & 0xFFFFFFFF, members[2]
    is_too_large = (kind >> layouts.symbol_shift | symbol >> layouts.bits - layouts.symbol_shift) != 0
    owners = np.repeat(np.arange(len(counts)), counts)
    refuse(np.bincount(owners[is_too_large]) > 0, "a relocation's type or symbol is too large")
    return pack_rela(layouts, accumulated(unflagged[rows]) << shifts[owners], kind, symbol, addend), counts


def _relocation_starts(steps: list[int], firsts: list[int]) -> tuple[Column, Column]:
    """Which numbers start a relocation, and how many do in each table."""
    rows: list[int] = []
    counts: list[int] = []
    for first, end in pairwise(firsts):
        before, at = len(rows), first + 1
        while at < end:
            rows.append(at)
            at += steps[at]
        if at > end:
            raise _Damaged(len(counts), "it ends inside a relocation")
        counts.append(len(rows) - before)
    return column(rows), column(counts)
