""".eh_frame: splitting it into CIEs and FDEs, dropping the FDEs of dead code, and sharing equal CIEs.

A dropped record is a deletion like any other, so symbols and relocations follow by the one offset map.
"""

import struct
from itertools import islice

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import (
    Column,
    Mask,
    column,
    find_sorted,
    flatnonzero,
    join,
    mask_of,
    rows_of,
    spans,
    take,
)
from larch_relax.errors import error
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.parallel import row_batches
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

    fields = (np.zeros(len(position), np.int64) for _ in range(4))
    records = EhRecords(section, offset, position, size, cie, *fields)
    for batch in row_batches(len(position)):
        _read_functions(take(records, batch), contents, relocs)
    return records


def _read_functions(records: EhRecords, contents: Contents, relocs: InputRelocs) -> None:
    """Fills in where each FDE's code starts, and its size."""
    position = records.position
    rows = np.arange(*relocs.position.searchsorted([position[0], position[-1] + records.size[-1] + 16]))
    rows = rows.compress(WIDTH.take(relocs.type.take(rows)) > 0)
    patched = relocs.position.take(rows)
    first = find_sorted(patched, position + 8)
    fdes = flatnonzero((records.cie >= 0) & (first >= 0))
    starts = rows[first[fdes]]
    records.function[fdes], records.function_value[fdes] = relocs.target[starts], relocs.value[starts]
    records.function_addend[fdes] = relocs.addend[starts]

    # The size follows the start, in a field as wide. That of code that can shrink is a label difference.
    size_field = position.copy()
    size_field[fdes] += 8 + WIDTH[relocs.type[starts]]
    records.function_size[:] = read_words(contents.data, size_field)
    firsts = patched.searchsorted(size_field)
    counts = patched.searchsorted(size_field, "right") - firsts
    terms = rows[spans(firsts, counts)]
    signs = np.where(is_one_of(relocs.type[terms], r.SUB32, r.SUB64), -1, 1)
    owners = np.repeat(np.arange(len(position)), counts)
    np.add.at(records.function_size, owners, signs * (relocs.value[terms] + relocs.addend[terms]))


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
    keys = zip(
        run_of[records.section[used]].tolist(), _cie_keys(records, contents, relocs, used), strict=True
    )
    shared[used] = list(map(first_of.setdefault, keys, used.tolist()))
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
    starts, ends = records.position[cies], records.position[cies] + records.size[cies]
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
    is_live: Mask = sections.live.take(relocs.section)
    lost = take(eh_frame.records, ~eh_frame.kept)
    firsts = relocs.position.searchsorted(lost.position)
    # A relocation at the very end of a section goes with its last record.
    ends = lost.position + lost.size + (lost.offset + lost.size == sections.size[lost.section])
    is_live[spans(firsts, relocs.position.searchsorted(ends) - firsts)] = False
    return is_live
