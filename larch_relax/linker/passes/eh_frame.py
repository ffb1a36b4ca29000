""".eh_frame: splitting it into CIEs and FDEs, dropping the FDEs of dead code, and sharing equal CIEs.

A dropped record is a deletion like any other, so symbols and relocations follow by the one offset map.
"""

import struct
from itertools import islice

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, column, find_sorted, flatnonzero, join, mask_of, rows_of, spans
from larch_relax.errors import error
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.passes.contents import Contents, Deletions
from larch_relax.linker.passes.match import Matching
from larch_relax.linker.relocs import InputRelocs
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import WIDTH, is_one_of
from larch_relax.tuples import NamedTuple

_LENGTH = struct.Struct("<I")


class EhRecords(NamedTuple):
    """CIEs, FDEs and terminators, by position."""

    section: Column
    offset: Column
    position: Column
    size: Column
    cie: Column
    """The row of an FDE's CIE, or -1."""
    function: Column
    function_value: Column
    function_addend: Column
    """Where an FDE's code starts. The section is 0 if no relocation says so, and for other records."""
    function_size: Column
    """Before relaxation."""

    def containing(self, positions: Column) -> Column:
        return np.searchsorted(self.position, positions, "right") - 1


class EhFrame(NamedTuple):
    records: EhRecords
    """With each FDE's `cie` replaced by the first one that is equal to it."""
    kept: Mask
    deletions: Deletions

    @property
    def fdes(self) -> Column:
        return flatnonzero(self.kept & (self.records.cie >= 0))


def split_eh_frames(sections: InputSections, contents: Contents, relocs: InputRelocs) -> EhRecords:
    is_eh_frame = sections.is_eh_frame & (contents.size > 0)
    section, position = _walk(sections, contents, flatnonzero(is_eh_frame))
    offset, size = position - contents.start[section], read_words(contents.data, position) + 4
    pointer = np.where(size > 4, read_words(contents.data, position + 4), 0)
    cie = np.where(pointer > 0, find_sorted(position, position + 4 - pointer), -1)
    has_cie = (cie >= 0) & (section[cie] == section) & (pointer[cie] == 0) & (size[cie] > 4) & (size >= 12)
    for owner, at in rows_of(section, offset, where=(pointer > 0) & ~has_cie):
        raise error(sections.place(owner, at), "this FDE has no CIE")

    rows = flatnonzero(is_eh_frame.take(relocs.section))
    rows = rows[WIDTH[relocs.type[rows]] > 0]
    first = np.where(cie >= 0, find_sorted(relocs.position[rows], position + 8), -1)
    function, value, addend = (
        np.append(values[rows], 0)[first] for values in (relocs.target, relocs.value, relocs.addend)
    )
    # The size of the code follows its start, in a field as wide.
    size_field = position + 8 + np.append(WIDTH[relocs.type[rows]], 0)[first]
    function_size = _values_at(contents, relocs, rows, np.where(first >= 0, size_field, position))
    return EhRecords(section, offset, position, size, cie, function, value, addend, function_size)


def _values_at(contents: Contents, relocs: InputRelocs, rows: Column, positions: Column) -> Column:
    """Words that may be label differences, as the size of code that can shrink is."""
    values = read_words(contents.data, positions)
    found = find_sorted(positions, relocs.position[rows])
    signs = np.where(is_one_of(relocs.type[rows], r.SUB32, r.SUB64), -1, 1)
    np.add.at(values, found[found >= 0], (signs * (relocs.value[rows] + relocs.addend[rows]))[found >= 0])
    return values


def _walk(sections: InputSections, contents: Contents, ids: Column) -> tuple[Column, Column]:
    """The section and position of each record."""
    positions, counts = list[int](), []
    data, read_length = contents.data.data, _LENGTH.unpack_from
    for section, start, size in rows_of(ids, contents.start[ids], contents.size[ids]):
        position, end, earlier = start, start + size, len(positions)
        while position < end:
            positions.append(position)
            position += read_length(data, position)[0] + 4
        if position != end:
            raise error(
                sections.place(section, positions[-1] - start), "this record runs past the end of the section"
            )
        counts.append(len(positions) - earlier)
    return np.repeat(ids, column(counts)), column(positions)


def prune_eh_frames(
    sections: InputSections, matching: Matching, contents: Contents, relocs: InputRelocs, records: EhRecords
) -> tuple[InputSections, EhFrame]:
    """CIEs are shared only within one run, since the script may put the runs far apart."""
    chosen = sections.is_eh_frame & sections.live
    runs = [found for run in (*matching.runs, matching.orphans) if len(found := run[chosen[run]])]
    run_of, rank = np.full((2, len(sections.live)), -1)
    for number, run in enumerate(runs):
        run_of[run], rank[run] = number, np.arange(len(run))
    placed = run_of[records.section] >= 0
    # The FDE of an empty function would hide that of the function behind it from the unwinder's search.
    kept = placed & (records.cie >= 0) & sections.live[records.function] & (records.function_size != 0)
    used = flatnonzero(mask_of(len(kept), records.cie[kept]))
    used = used[np.argsort(rank[records.section[used]], kind="stable")]

    shared = np.arange(len(kept))
    first_of: dict[object, int] = {}
    for row, key in zip(used.tolist(), _cie_keys(records, contents, relocs, used), strict=True):
        shared[row] = first_of.setdefault((run_of[records.section[row]], key), row)
    kept[list(first_of.values())] = True
    # A terminator anywhere but at the end would hide the records behind it.
    ends = flatnonzero(placed & (records.size == 4))
    last_ranks = column([rank[run[contents.size[run] > 0]].max(initial=0) for run in runs])
    owner = records.section[ends]
    is_last = (records.offset[ends] + 4 == contents.size[owner]) & (rank[owner] == last_ranks[run_of[owner]])
    kept[ends[is_last]] = True
    # Padding between two sections would read as a terminator.
    align = np.where(mask_of(len(sections.live), join(run[1:] for run in runs)), 1, sections.align)
    deletions = Deletions(records.position[placed & ~kept], records.size[placed & ~kept])
    records = records._replace(cie=np.where(records.cie >= 0, shared[records.cie], -1))
    return sections.updated(align=align), EhFrame(records, kept, deletions)


def _cie_keys(
    records: EhRecords, contents: Contents, relocs: InputRelocs, cies: Column
) -> list[tuple[object, ...]]:
    """A CIE's bytes, and what its relocations name."""
    starts, ends = records.position[cies], (records.position + records.size)[cies]
    firsts, lasts = np.searchsorted(relocs.position, starts), np.searchsorted(relocs.position, ends)
    rows, data = spans(firsts, lasts - firsts), contents.data.data
    offsets = relocs.position[rows] - np.repeat(starts, lasts - firsts)
    named = rows_of(offsets, relocs.type[rows], relocs.symbol[rows], relocs.addend[rows])
    return [
        (bytes(data[start:end]), *islice(named, count))
        for start, end, count in rows_of(starts, ends, lasts - firsts)
    ]


def live_rows(sections: InputSections, relocs: InputRelocs, eh_frame: EhFrame) -> Mask:
    """Which relocations are in a live section and, in .eh_frame, in a record that is kept."""
    is_live: Mask = sections.live[relocs.section]
    rows = flatnonzero((sections.is_eh_frame & (sections.stored_size > 0))[relocs.section])
    is_live[rows] &= eh_frame.kept[eh_frame.records.containing(relocs.position[rows])]
    return is_live
