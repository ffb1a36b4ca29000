"""Which sections are identical: in bytes, relocations and unwind data, and in all that those lead to."""

from itertools import count

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import (
    Column,
    Lists,
    Mask,
    join,
    number_distinct,
    rows_of,
    running_total,
    spans,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.passes.eh_frame import EhRecords
from larch_relax.linker.passes.merge import NO_HINTS, merge_sections
from larch_relax.linker.relocs import InputRelocs, Relocs, fold_section_offsets
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.shrink.partition import Edges, refine
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import TARGET
from larch_relax.tuples import NamedTuple

_MAX_TRAILING_ZERO_WORDS = 8
_ITSELF, _BY_CLASS, _BY_SYMBOL = -1, -2, -3
"""What stands for a relocation's target where its section does not."""


class _Parts(NamedTuple):
    """The ranges of positions that make up each section: its own bytes, its FDEs, and their CIEs."""

    owner: Column
    start: Column
    end: Column


def find_classes(
    sections: InputSections,
    symbols: GlobalSymbols,
    contents: Contents,
    every: InputRelocs,
    records: EhRecords,
    runs: Lists,
    compared: Mask,
    preemptible: Mask,
) -> Column:
    """A number for each section. Only `compared` sections of one run share theirs."""
    ids, parts = np.flatnonzero(compared), _parts(contents, records, compared)
    firsts, lasts = np.searchsorted(every.position, parts.start), np.searchsorted(every.position, parts.end)
    relocs = fold_section_offsets(sections, take(every, spans(firsts, lasts - firsts)))
    owner, offset = (
        np.repeat(parts.owner, lasts - firsts),
        relocs.position - np.repeat(parts.start, lasts - firsts),
    )
    target, *place = _targets(sections, symbols, relocs, owner, runs, compared, preemptible)
    described = np.column_stack([offset, relocs.type, relocs.addend, target, *place])
    bounds = running_total(lasts - firsts)

    part_bytes = _number_slices(contents.data.data, parts.start, _without_padding(contents, parts))
    part_relocs = _number_rows(described, bounds)
    part_bounds = running_total(np.bincount(parts.owner, minlength=len(sections))[ids])
    run_of = np.zeros(len(sections), np.int64)
    run_of[runs.items] = runs.owners
    flags = sections.flags & ~elf.SHF_GROUP
    facts = np.column_stack([part_bytes, part_relocs, run_of[parts.owner], flags[parts.owner]])
    initial = len(ids) + np.arange(len(sections))
    initial[ids] = _number_rows(facts, part_bounds)

    rows = np.flatnonzero(target == _BY_CLASS)
    labels = rows - np.searchsorted(owner, owner[rows])
    return refine(number_distinct(initial)[1], Edges(owner[rows], labels, relocs.target[rows]))


def _parts(contents: Contents, records: EhRecords, compared: Mask) -> _Parts:
    ids, fdes = np.flatnonzero(compared), np.flatnonzero(compared[records.function])
    cies, ends = records.cie[fdes], records.position + records.size
    # An FDE starts with its length and the distance to its CIE.
    parts = _Parts(
        owner=join([ids, records.function[fdes], records.function[fdes]]),
        start=join([contents.start[ids], records.position[fdes] + 8, records.position[cies]]),
        end=join([contents.start[ids] + contents.size[ids], ends[fdes], ends[cies]]),
    )
    return take(parts, np.argsort(parts.owner, kind="stable"))


def _without_padding(contents: Contents, parts: _Parts) -> Column:
    """Their ends. An assembler pads the last record of a file with DW_CFA_nop, which is 0."""
    ends, rows = parts.end.copy(), np.flatnonzero(parts.start != contents.start[parts.owner])
    for _ in range(_MAX_TRAILING_ZERO_WORDS):
        rows = rows[(ends[rows] - 4 >= parts.start[rows]) & (read_words(contents.data, ends[rows] - 4) == 0)]
        ends[rows] -= 4
    return ends


def _targets(
    sections: InputSections,
    symbols: GlobalSymbols,
    relocs: Relocs,
    owner: Column,
    runs: Lists,
    compared: Mask,
    preemptible: Mask,
) -> tuple[Column, Column, Column]:
    """What each relocation names: a section or a stand-in, an offset, and one within a merged piece."""
    is_mergeable = sections.flagged(elf.SHF_ALLOC | elf.SHF_MERGE)
    merged = merge_sections(sections, runs.only(is_mergeable), NO_HINTS)
    within = merged.offsets_in_pieces(relocs.target, relocs.value)
    target, value = (values.copy() for values in merged.locate(relocs.target, relocs.value - within))

    # Recursion goes by class, so that it can match a call of an equal function.
    is_recursion = (relocs.symbol_type == elf.STT_FUNC) & (TARGET.take(relocs.type) == Target.CALL)
    target[compared[relocs.target]] = _BY_CLASS
    target[(relocs.target == owner) & ~is_recursion] = _ITSELF
    # Unwind data describes this copy of the code, whichever copy is called.
    describes_own_code = (relocs.target == owner) & (relocs.section != owner)
    is_bound_later = preemptible[symbols.rows(relocs.symbol)] | (relocs.symbol_type == elf.STT_GNU_IFUNC)
    by_symbol = is_bound_later & ~describes_own_code | (relocs.target == UNDEF)
    target[by_symbol], value[by_symbol] = _BY_SYMBOL, relocs.symbol[by_symbol]
    # An ALIGN's symbol only says how its addend is encoded.
    has_no_symbol = relocs.symbol == symbols.first_local_key[sections.file[relocs.section]]
    is_plain = has_no_symbol | (relocs.type == r.ALIGN.number)
    target[is_plain], value[is_plain], within[is_plain] = UNDEF, has_no_symbol[is_plain], 0
    return target, value, within


def _number_rows(table: Column, bounds: Column) -> Column:
    """As `_number_slices`, for the rows between each bound and the next."""
    width = table.shape[1] * table.itemsize
    return _number_slices(memoryview(table.tobytes()), bounds[:-1] * width, bounds[1:] * width)


def _number_slices(data: memoryview, starts: Column, ends: Column) -> Column:
    """For each slice, the index of the first one that is equal to it."""
    first_seen: dict[bytes, int] = {}
    slices = (bytes(data[start:end]) for start, end in rows_of(starts, ends))
    return np.fromiter(map(first_seen.setdefault, slices, count()), np.int64, len(starts))
