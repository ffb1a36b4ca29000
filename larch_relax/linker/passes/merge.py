"""SHF_MERGE: one copy of equal strings and constants. The first section of a kind, the leader, has them."""

from itertools import count

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import (
    NO_ROWS,
    Column,
    Lists,
    Mask,
    SortedColumn,
    column,
    join,
    mask_of,
    number_distinct,
    rows_of,
    running_total,
    split_by,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.live_relocs import References
from larch_relax.relax.padding import Alignments, plan_padding
from larch_relax.tuples import NamedTuple

MAX_MERGED_ALIGNMENT = 256
_PCADDI_REACH = 2 << 20


class Merged(NamedTuple):
    leader: Column
    """For each section, the one that now holds its pieces; itself, if it is not merged."""
    contents: dict[int, bytes]
    align: dict[int, int]
    base: Column
    """Where a merged section starts when all are laid end to end, or -1."""
    size: Column
    piece_starts: SortedColumn
    piece_shifts: Column

    def locate(self, sections: Column, offsets: Column) -> tuple[Column, Column]:
        """The leader, and the offset in it, of each byte of the input."""
        bases = self.base.take(sections)
        rows = np.flatnonzero(bases >= 0)
        if not len(rows):
            return sections, offsets
        owners, sections, offsets = sections[rows], sections.copy(), offsets.copy()
        sections[rows] = self.leader[owners]
        offsets[rows] = (
            bases[rows] + offsets[rows] + self.piece_shifts[self._pieces_at(owners, offsets[rows])]
        )
        return sections, offsets

    def offsets_in_pieces(self, sections: Column, offsets: Column) -> Column:
        """How far each byte is from the start of its string or constant; 0 outside merged sections."""
        rows, within = np.flatnonzero(self.base.take(sections) >= 0), np.zeros_like(offsets)
        within[rows] = self.base[sections[rows]] + offsets[rows]
        within[rows] -= self.piece_starts.numbers[self._pieces_at(sections[rows], offsets[rows])]
        return within

    def _pieces_at(self, sections: Column, offsets: Column) -> Column:
        """An offset outside its section goes with the nearer end."""
        inside = self.base[sections] + np.clip(offsets, 0, self.size[sections] - 1)
        return self.piece_starts.count_up_to(inside) - 1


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
    rows = np.flatnonzero((code.type == r.PCALA_HI20.number) & references.marked & options.relax)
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
    contents, aligns, starts, shifts = {}, {}, [], []
    total, is_loaded_text = 0, sections.flagged(elf.SHF_ALLOC | elf.SHF_STRINGS)
    kinds, kind_of = _kinds(sections, runs), np.full(len(sections), -1)
    kind_of[join(kinds)] = np.repeat(np.arange(len(kinds)), column(list(map(len, kinds))))
    useful = np.flatnonzero(kind_of[hints.section] >= 0)
    for members, hinted in zip(
        kinds, split_by(kind_of[hints.section[useful]], useful, len(kinds)), strict=True
    ):
        data = sections.joined_contents(members)
        bounds = running_total(sections.size[members])
        first = int(members[0])
        piece_starts = _split(
            data, int(sections.entry_size[first]), bool(sections.flags[first] & elf.SHF_STRINGS)
        )
        if not (piece_starts[np.searchsorted(piece_starts[:-1], bounds)] == bounds).all():
            continue  # A string that does not end: these sections are copied as they are.
        leader[members], base[members] = first, total + bounds[:-1]
        align = _alignments(piece_starts[:-1], bounds, sections.align[members])
        _apply_hints(align, piece_starts, base[hints.section[hinted]] - total + hints.offset[hinted])
        # Tails are not worth the time in debug data.
        shared, offsets = _share(data, piece_starts, align, share_tails=bool(is_loaded_text[first]))
        was_padded = not (sections.size[members] % sections.align[first]).any()
        contents[first] = shared + bytes(-len(shared) % int(sections.align[first]) * was_padded)
        aligns[first] = int(align.max())
        starts.append(total + piece_starts[:-1])
        shifts.append(offsets - starts[-1])
        total += len(data)
    return Merged(leader, contents, aligns, base, sections.size, SortedColumn(join(starts)), join(shifts))


def _kinds(sections: InputSections, runs: Lists) -> list[Column]:
    members, run_of = runs.items, runs.owners
    rows = np.flatnonzero(_mergeable(sections)[members])
    members, flags = members[rows], sections.flags[members[rows]]
    kind = (flags & elf.SHF_STRINGS != 0) * 2 + (flags & elf.SHF_ALLOC != 0)
    base = MAX_MERGED_ALIGNMENT + 1
    keys = ((run_of[rows] * 4 + kind) * base + sections.entry_size[members]) * base + sections.align[members]
    firsts, numbers = number_distinct(keys)
    return split_by(numbers, members, len(firsts))


def _mergeable(sections: InputSections) -> Mask:
    tables = np.flatnonzero((sections.type == elf.SHT_RELA) & (sections.size > 0))
    relocated = mask_of(len(sections), sections.in_same_file(tables, sections.info[tables]))
    entry_size = sections.entry_size
    plain = (sections.flags & (elf.SHF_WRITE | elf.SHF_TLS | elf.SHF_EXECINSTR) == 0) & (
        sections.type == elf.SHT_PROGBITS
    )
    small = (entry_size > 0) & (np.maximum(entry_size, sections.align) <= MAX_MERGED_ALIGNMENT)
    whole = (sections.size > 0) & (sections.size % np.maximum(entry_size, 1) == 0)
    mergeable: Mask = sections.flagged(elf.SHF_MERGE) & plain & small & whole & ~relocated
    return mergeable


def _split(data: bytes, entry_size: int, strings: bool) -> Column:
    """Where each piece starts, and then where the last one ends."""
    if not strings:
        return np.arange(0, len(data) + 1, entry_size)
    zero = np.frombuffer(data, np.uint8) == 0
    terminators = zero if entry_size == 1 else zero.reshape(-1, entry_size).all(axis=1)
    return join([column([0]), (np.flatnonzero(terminators) + 1) * entry_size])


def _alignments(starts: Column, bounds: Column, section_aligns: Column) -> Column:
    """Each piece keeps as much of its section's alignment as it had."""
    counts = np.diff(np.searchsorted(starts, bounds))
    offsets = starts - np.repeat(bounds[:-1], counts) | np.repeat(section_aligns, counts)
    aligns: Column = offsets & -offsets
    return aligns


def _apply_hints(align: Column, piece_starts: Column, places: Column) -> None:
    """At most 3 bytes of padding here save 4 bytes of code."""
    pieces = np.clip(np.searchsorted(piece_starts, places, "right") - 1, 0, len(align) - 1)
    pieces = pieces[(places - piece_starts[pieces]) % 4 == 0]
    align[pieces] = np.maximum(align[pieces], 4)


def _share(data: bytes, piece_starts: Column, align: Column, share_tails: bool) -> tuple[bytes, Column]:
    """The merged bytes, and the offset of each piece in them."""
    owner, sizes = _first_equal(data, piece_starts), np.diff(piece_starts)
    np.maximum.at(align, owner, align.copy())
    if share_tails:
        owner = _tail_owners(data, piece_starts, np.flatnonzero(owner == np.arange(len(owner))), align)[owner]
    is_kept = owner == np.arange(len(owner))
    kept = np.flatnonzero(is_kept)

    stops = np.flatnonzero(align[kept] > 1)
    places = running_total(sizes[kept])[stops]
    padding = plan_padding(0, np.diff(places, prepend=0), Alignments(align[kept[stops]], 0 * stops))
    padded, ends = sizes[kept], np.zeros(len(owner), np.int64)
    padded[stops] += padding
    ends[kept] = np.cumsum(padded)
    merged = np.frombuffer(data, np.uint8)[np.repeat(is_kept, sizes)]
    return np.insert(merged, np.repeat(places, padding), 0).tobytes(), ends[owner] - sizes


def _first_equal(data: bytes, piece_starts: Column) -> Column:
    first_seen: dict[bytes, int] = {}
    pieces = (data[start:end] for start, end in rows_of(piece_starts[:-1], piece_starts[1:]))
    return np.fromiter(map(first_seen.setdefault, pieces, count()), np.int64, len(piece_starts) - 1)


def _tail_owners(data: bytes, piece_starts: Column, distinct: Column, align: Column) -> Column:
    """For each piece, the one that ends with it at a fitting offset; else itself.

    Spelled backwards and sorted, a tail comes right behind a longer string. Python sorts `str` fastest.
    """
    text, sizes = data[::-1].decode("latin-1"), np.diff(piece_starts)
    extents = rows_of(len(data) - piece_starts[distinct + 1], len(data) - piece_starts[distinct])
    backwards = np.array([text[start:end] for start, end in extents], object)
    order = column(sorted(range(len(distinct)), key=backwards.tolist().__getitem__, reverse=True))
    pieces, ordered = distinct[order], backwards[order].tolist()
    tails = 1 + np.flatnonzero(np.fromiter(map(str.startswith, ordered, ordered[1:]), bool))
    owners, earlier = np.arange(len(align)), pieces[tails - 1]
    shared: dict[int, int] = {}
    for piece, before in rows_of(pieces[tails], earlier):
        owner, boundary = shared.get(before, before), align[piece]
        if boundary <= align[owner] and not (sizes[owner] - sizes[piece]) % boundary:
            shared[piece] = owner
    owners[list(shared)] = list(shared.values())
    return owners
