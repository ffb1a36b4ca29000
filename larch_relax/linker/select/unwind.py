""".eh_frame: dropping the records of dropped code, sharing equal CIEs, and the unwinder's search table.

A dropped record is a cut like any other, so symbols and relocations follow by the one offset map.
"""

import struct
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from larch_relax.arch.relocations import SIGNED_32
from larch_relax.columns import Column, Mask, column, find_sorted, mask_of, rows_of, spans
from larch_relax.errors import LarchError, error
from larch_relax.linker.resolve.sections import Sections
from larch_relax.linker.select.relocs import Relocs
from larch_relax.linker.select.stage import Stage
from larch_relax.relax.patching import read_words, write_words
from larch_relax.relax.types import WIDTH

SEARCH_TABLE_START = 12
_SEARCH_TABLE_ENCODINGS = bytes([1, 0x1B, 0x03, 0x3B])  # version; pcrel sdata4; udata4; datarel sdata4
_LENGTH = struct.Struct("<I")


class Records(NamedTuple):
    """CIEs, FDEs and terminators, by position."""

    section: Column
    position: Column
    size: Column
    cie: Column
    """The row of an FDE's CIE, or -1."""
    function: Column
    function_value: Column
    function_addend: Column
    """Where an FDE's code starts. The section is 0 if no relocation says so, or for other records."""

    def owners(self, positions: Column) -> Column:
        return np.searchsorted(self.position, positions, "right") - 1


class Frames(NamedTuple):
    records: Records
    """With each FDE's `cie` replaced by the first one that is equal to it."""
    kept: Mask

    @property
    def functions(self) -> Column:
        return np.flatnonzero(self.kept & (self.records.cie >= 0))

    @property
    def search_table_size(self) -> int:
        return SEARCH_TABLE_START + 8 * len(self.functions) if self.kept.any() else 0


def read_records(sections: Sections, frame_sections: Mask, stage: Stage, relocs: Relocs) -> Records:
    indices = np.flatnonzero(frame_sections)
    position, counts = _walk(sections, stage, indices)
    section, size = np.repeat(indices, counts), read_words(stage.data, position) + 4
    pointer = np.where(size > 4, read_words(stage.data, position + 4), 0)
    cie = np.where(pointer > 0, find_sorted(position, position + 4 - pointer), -1)
    has_cie = (cie >= 0) & (section[cie] == section) & (pointer[cie] == 0) & (size[cie] > 4) & (size >= 12)
    for row in np.flatnonzero((pointer > 0) & ~has_cie).tolist():
        raise _damaged(sections, stage, section[row], position[row], "this FDE has no CIE")

    rows = np.flatnonzero(frame_sections.take(relocs.section))
    rows = rows[WIDTH[relocs.type[rows]] > 0]
    first = find_sorted(stage.relocated[rows], position + 8)
    first[cie < 0] = -1
    start = (np.append(values[rows], 0)[first] for values in (relocs.target, relocs.value, relocs.addend))
    return Records(section, position, size, cie, *start)


def _walk(sections: Sections, stage: Stage, indices: Column) -> tuple[Column, Column]:
    positions: list[int] = []
    counts = []
    data, read_length = stage.data.data, _LENGTH.unpack_from
    for index, position, size in rows_of(indices, stage.start[indices], stage.size[indices]):
        end, earlier = position + size, len(positions)
        while position < end:
            positions.append(position)
            position += read_length(data, position)[0] + 4
        if position != end:
            raise _damaged(
                sections, stage, index, positions[-1], "this record runs past the end of the section"
            )
        counts.append(len(positions) - earlier)
    return column(positions), column(counts)


def _damaged(sections: Sections, stage: Stage, index: int, position: int, cause: str) -> LarchError:
    return error(sections.place(index, int(position - stage.start[index])), cause)


def choose_records(records: Records, stage: Stage, relocs: Relocs, live: Mask, runs: list[Column]) -> Frames:
    """`runs` are the .eh_frame sections of each input rule, in their order."""
    run_of, rank = np.full((2, len(live)), -1)
    for number, run in enumerate(runs):
        run_of[run], rank[run] = number, np.arange(len(run))
    placed = run_of[records.section] >= 0
    kept = placed & (records.cie >= 0) & live[records.function]
    used = np.flatnonzero(mask_of(len(kept), records.cie[kept]))
    used = used[np.argsort(rank[records.section[used]], kind="stable")]

    shared = np.arange(len(kept))
    first_of: dict[object, int] = {}
    for row, key in zip(used.tolist(), _identities(records, stage, relocs, used), strict=True):
        shared[row] = first_of.setdefault((run_of[records.section[row]], key), row)
    kept[list(first_of.values())] = True
    # A terminator anywhere but at the end would hide the records behind it.
    ends = np.flatnonzero(placed & (records.size == 4))
    last_ranks = column([rank[run[stage.size[run] > 0]].max(initial=0) for run in runs])
    owner = records.section[ends]
    ends_section = records.position[ends] + 4 == (stage.start + stage.size)[owner]
    kept[ends[ends_section & (rank[owner] == last_ranks[run_of[owner]])]] = True
    return Frames(records._replace(cie=np.where(records.cie >= 0, shared[records.cie], -1)), kept)


def _identities(records: Records, stage: Stage, relocs: Relocs, cies: Column) -> list[tuple[object, ...]]:
    """A CIE's bytes, and what its relocations name."""
    starts, ends = records.position[cies], (records.position + records.size)[cies]
    firsts, lasts = np.searchsorted(stage.relocated, starts), np.searchsorted(stage.relocated, ends)
    rows, data = spans(firsts, lasts - firsts), stage.data.data
    offsets = stage.relocated[rows] - np.repeat(starts, lasts - firsts)
    named = rows_of(offsets, relocs.type[rows], relocs.symbol[rows], relocs.addend[rows])
    return [
        (bytes(data[start:end]), *islice(named, count))
        for start, end, count in rows_of(starts, ends, lasts - firsts)
    ]


def link_to_cies(frames: Frames, stage: Stage, address_of: Callable[[Column, Column], Column]) -> None:
    """Rewrites each FDE's distance back to its CIE, on the stage."""
    records, rows = frames.records, frames.functions
    addresses = address_of(records.section, records.position - stage.start[records.section])
    write_words(stage.data, records.position[rows] + 4, addresses[rows] + 4 - addresses[records.cie[rows]])


def search_table(address: int, frames_address: int, functions: Column, descriptions: Column) -> bytes:
    """.eh_frame_hdr, from the addresses of the functions and of their FDEs."""
    order = np.argsort(functions - address, kind="stable")
    entries = np.stack([functions[order], descriptions[order]], axis=1).ravel() - address
    words = np.concatenate([column([frames_address]) - address - 4, [len(functions)], entries])
    if not SIGNED_32.holds(words).all():
        raise error(".eh_frame_hdr", "a function is more than 2 GiB from the unwinder's search table")
    return _SEARCH_TABLE_ENCODINGS + words.astype("<i4").tobytes()
