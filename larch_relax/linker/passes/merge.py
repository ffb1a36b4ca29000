"""SHF_MERGE: one copy of equal strings and constants. The first section of a kind, the leader, has them."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import (
    NO_ROWS,
    Bytes,
    Column,
    Lists,
    Mask,
    NDArray,
    SortedColumn,
    column,
    flatnonzero,
    join,
    mask_of,
    number_distinct,
    rows_of,
    running_total,
    split_by,
    starts_of,
    steps_from,
    steps_to,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.live_relocs import References
from larch_relax.relax.padding import Alignments, plan_padding
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple

MAX_MERGED_ALIGNMENT = 256
_PCADDI_REACH = 2 << 20
_Aligns = NDArray[np.int16]
_Kinds = NDArray[np.int32]
"""Narrow, since there is a row for each piece."""


class Merged(NamedTuple):
    leader: Column
    """For each section, the one that now holds its pieces; itself, if it is not merged."""
    contents: dict[int, memoryview]
    align: dict[int, int]
    base: Column
    """Where a merged section starts in a text that holds them all, or -1."""
    size: Column
    piece_starts: SortedColumn
    piece_shifts: Column

    def locate(self, sections: Column, offsets: Column) -> tuple[Column, Column]:
        """The leader, and the offset in it, of each byte of the input."""
        rows = flatnonzero(self.base.take(sections) >= 0)
        if not len(rows):
            return sections, offsets
        owners, sections, offsets = sections.take(rows), sections.copy(), offsets.copy()
        places, pieces = self._find(owners, offsets.take(rows))
        sections[rows], offsets[rows] = self.leader.take(owners), places + self.piece_shifts.take(pieces)
        return sections, offsets

    def offsets_in_pieces(self, sections: Column, offsets: Column) -> Column:
        """How far each byte is from the start of its string or constant; 0 outside merged sections."""
        rows, within = flatnonzero(self.base.take(sections) >= 0), np.zeros_like(offsets)
        places, pieces = self._find(sections[rows], offsets[rows])
        within[rows] = places - self.piece_starts.numbers[pieces]
        return within

    def _find(self, sections: Column, offsets: Column) -> tuple[Column, Column]:
        """Each byte's place in the text, and its piece. One outside its section goes with the nearer end."""
        bases = self.base.take(sections)
        inside = np.minimum(np.maximum(offsets, 0), self.size.take(sections) - 1)
        return bases + offsets, self.piece_starts.count_up_to(bases + inside) - 1


class AlignmentHints(NamedTuple):
    """Places that would shorten code by being on a 4-byte boundary."""

    section: Column
    offset: Column


NO_HINTS = AlignmentHints(NO_ROWS, NO_ROWS)


def alignment_hints(
    options: Options, sections: InputSections, references: References, runs: Lists
) -> AlignmentHints:
    """Padding a string pays only if a pcaddi can then reach it, going by the sizes before relaxation."""
    code = take(references.relocs, slice(len(references.marked)))
    rows = flatnonzero((code.type == r.PCALA_HI20.number) & references.marked & options.relax)
    pairs = take(code, rows[sections.flagged(elf.SHF_MERGE)[code.target[rows]]])
    order, starts = runs.items, np.zeros(len(sections), np.int64)
    starts[order] = starts_of(sections.size[order])
    near = take(
        pairs, np.abs(starts[pairs.section] + pairs.offset - starts[pairs.target]) < _PCADDI_REACH * 9 // 8
    )
    return AlignmentHints(near.target, near.value + near.addend)


def merge_sections(sections: InputSections, runs: Lists, hints: AlignmentHints) -> Merged:
    """Only the sections of one run merge, so that each piece stays where the script put it."""
    leader, base = np.arange(len(sections)), np.full(len(sections), -1)
    kinds, stored, pieces, bounds = _split_all(sections, _kinds(sections, runs))
    if not kinds:
        return Merged(leader, {}, {}, base, sections.size, SortedColumn(NO_ROWS), NO_ROWS)
    members, leaders = join(kinds), column([kind[0] for kind in kinds])
    counts = column(list(map(len, kinds)))
    leader[members], base[members] = leaders.repeat(counts), stored
    kind_of = np.full(len(sections), -1)
    kind_of[members] = np.arange(len(kinds)).repeat(counts)
    kind = np.arange(len(kinds), dtype=np.int32).repeat(np.diff(bounds))

    align = _alignments(pieces.start, stored, sections.align[members])
    hints = take(hints, kind_of[hints.section] >= 0)
    hinted = kind_of[hints.section]
    _apply_hints(align, pieces.start, base[hints.section] + hints.offset, bounds[hinted], bounds[hinted + 1])
    owner = _first_equal(pieces, kind)
    np.maximum.at(align, owner, align.copy())
    # Tails are not worth the time in debug data.
    is_loaded_text = sections.flagged(elf.SHF_ALLOC | elf.SHF_STRINGS)[leaders]
    texts = flatnonzero((owner == np.arange(len(owner))) & is_loaded_text.take(kind))
    owner = _tail_owners(pieces, texts, kind, align).take(owner)
    kept = flatnonzero(owner == np.arange(len(owner)))
    firsts = kept.searchsorted(bounds)
    data, starts, ends = _pack(pieces.take(kept), column(align[kept]), firsts)
    # A piece ends where its owner does.
    shifts = np.empty_like(owner)
    shifts[kept] = ends
    shifts = shifts.take(owner)
    shifts -= pieces.length
    shifts -= pieces.start

    was_padded = ~np.logical_or.reduceat(sections.size[members] % sections.align[members], starts_of(counts))
    sizes = ends[firsts[1:] - 1]
    sizes += -sizes % sections.align[leaders] * was_padded
    contents = {first: data[at : at + size] for first, at, size in rows_of(leaders, starts, sizes)}
    aligns = dict(rows_of(leaders, np.maximum.reduceat(align, bounds[:-1])))
    return Merged(leader, contents, aligns, base, sections.size, SortedColumn(pieces.start), shifts)


def _kinds(sections: InputSections, runs: Lists) -> list[Column]:
    members, run_of = runs.items, runs.owners
    rows = flatnonzero(_mergeable(sections)[members])
    members, flags = members[rows], sections.flags[members[rows]]
    kind = (flags & elf.SHF_STRINGS != 0) * 2 + (flags & elf.SHF_ALLOC != 0)
    base = MAX_MERGED_ALIGNMENT + 1
    keys = ((run_of[rows] * 4 + kind) * base + sections.entry_size[members]) * base + sections.align[members]
    firsts, numbers = number_distinct(keys)
    return split_by(numbers, members, len(firsts))


def _mergeable(sections: InputSections) -> Mask:
    tables = flatnonzero((sections.type == elf.SHT_RELA) & (sections.size > 0))
    relocated = mask_of(len(sections), sections.in_same_file(tables, sections.info[tables]))
    entry_size = sections.entry_size
    plain = (sections.flags & (elf.SHF_WRITE | elf.SHF_TLS | elf.SHF_EXECINSTR) == 0) & (
        sections.type == elf.SHT_PROGBITS
    )
    small = (entry_size > 0) & (np.maximum(entry_size, sections.align) <= MAX_MERGED_ALIGNMENT)
    whole = (sections.size > 0) & (sections.size % np.maximum(entry_size, 1) == 0)
    mergeable: Mask = sections.flagged(elf.SHF_MERGE) & plain & small & whole & ~relocated
    return mergeable


def _split_all(sections: InputSections, kinds: list[Column]) -> tuple[list[Column], Column, Strings, Column]:
    """The kinds that can merge, where their sections are in one text, its pieces, and each kind's rows."""
    members = join(kinds)
    stored = Strings.within(
        sections.contents(members), starts_of(sections.size[members]), sections.size[members]
    )
    text, limits = (
        np.frombuffer(stored.text, np.uint8),
        np.append(stored.start, stored.start[-1:] + stored.length[-1:]),
    )
    mergeable, bases, edges, row = [], [], [], 0
    for kind in kinds:
        own, row = limits[row : row + len(kind) + 1], row + len(kind)
        is_text = bool(sections.flags[kind[0]] & elf.SHF_STRINGS)
        found = _split(text[own[0] : own[-1]], int(sections.entry_size[kind[0]]), is_text)
        found += own[0]
        # If a string does not end, these sections are copied as they are.
        if (found.take(found.searchsorted(own), mode="clip") == own).all():
            mergeable.append(kind)
            bases.append(own[:-1])
            edges.append(found)
    pieces = Strings(
        stored.text, join(each[:-1] for each in edges), join(each[1:] - each[:-1] for each in edges)
    )
    return mergeable, join(bases), pieces, running_total(column([len(each) - 1 for each in edges]))


def _split(data: Bytes, entry_size: int, strings: bool) -> Column:
    """Where each piece starts, and then where the last one ends."""
    if not strings:
        return np.arange(0, len(data) + 1, entry_size)
    zero = data == 0
    terminators = zero if entry_size == 1 else zero.reshape(-1, entry_size).all(axis=1)
    return join([column([0]), (flatnonzero(terminators) + 1) * entry_size])


def _alignments(starts: Column, section_starts: Column, section_aligns: Column) -> _Aligns:
    """Each piece keeps as much of its section's alignment as it had."""
    counts = steps_to(starts.searchsorted(section_starts), len(starts))
    aligns = starts - section_starts.repeat(counts)
    aligns |= section_aligns.repeat(counts)
    aligns &= -aligns
    return aligns.astype(np.int16)


def _apply_hints(align: _Aligns, starts: Column, places: Column, firsts: Column, ends: Column) -> None:
    """At most 3 bytes of padding here save 4 bytes of code. Each place stays within the rows of its kind."""
    pieces = np.minimum(np.maximum(starts.searchsorted(places, "right") - 1, firsts), ends - 1)
    pieces = pieces[(places - starts[pieces]) % 4 == 0]
    align[pieces] = np.maximum(align[pieces], 4)


def _first_equal(pieces: Strings, kind: _Kinds) -> Column:
    """For each piece, the first of its kind that has the same bytes."""
    first = pieces.first_equal()
    strays = flatnonzero(kind.take(first) != kind)
    firsts, numbers = number_distinct(first[strays] << 32 | kind[strays])
    first[strays] = strays[firsts[numbers]]
    return first


def _tail_owners(pieces: Strings, distinct: Column, kind: _Kinds, align: _Aligns) -> Column:
    """For each piece, the one that ends with it at a fitting offset; else itself.

    Spelled backwards and in falling order, a tail comes right behind a longer string.
    """
    order = distinct.take(pieces.take(distinct).order_by_ends(column(kind[distinct]))[::-1])
    lengths, kinds = pieces.length.take(order), kind.take(order)
    rows = flatnonzero((lengths[1:] < lengths[:-1]) & (kinds[1:] == kinds[:-1]))
    tails, earlier = order[rows + 1], order[rows]
    rows = flatnonzero(pieces.take(earlier).last(pieces.length[tails]).equals(pieces.take(tails)))
    owners, aligns, sizes = np.arange(len(pieces)), align.data, pieces.length.data
    owner_of = owners.data
    for piece, before in rows_of(tails[rows], earlier[rows]):
        owner, boundary = owner_of[before], aligns[piece]
        if boundary <= aligns[owner] and not (sizes[owner] - sizes[piece]) % boundary:
            owner_of[piece] = owner
    return owners


def _pack(kept: Strings, boundary: Column, firsts: Column) -> tuple[memoryview, Column, Column]:
    """`firsts` bounds the rows of each kind. Gives the bytes, each kind's start, and each end from there."""
    boundary[firsts[:-1]] = MAX_MERGED_ALIGNMENT
    stops, padded = flatnonzero(boundary > 1), kept.length.copy()
    gaps = steps_from(0, running_total(kept.length)[stops])
    padded[stops] += plan_padding(0, gaps, Alignments(boundary[stops], 0 * stops))
    ends = np.cumsum(padded)
    data = np.zeros(ends[-1] + MAX_MERGED_ALIGNMENT, np.uint8)
    kept.copy_to(data, ends - kept.length)
    starts = ends[firsts[:-1]] - kept.length[firsts[:-1]]
    return data.data, starts, ends - starts.repeat(np.diff(firsts))
