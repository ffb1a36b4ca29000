"""Reading the bytes of the SHF_ALLOC sections into one buffer, and their relocations into one table.

A *position* is an offset in that buffer. Relaxation decides and patches at positions, and the bytes that
remain are copied out once.
"""

from typing import Any

import numpy as np

from larch_relax.columns import Bytes, Column, Mask, flatnonzero, rows_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.elf.rela import RelaRanges
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.parallel import batch_size, map_on_all_cores, row_batches
from larch_relax.linker.passes.match import Matching
from larch_relax.linker.relocs import BYTE_COLUMNS, InputRelocs, Relocs, read_relocs, rela_tables
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.tuples import NamedTuple

_MARGIN = 8
"""Keeps a section's end apart from the next one's start, and any read inside the buffer."""


class Contents(NamedTuple):
    data: Bytes
    start: Column
    size: Column
    """Both are 0 for a section that is not in the buffer."""

    def positions(self, sections: Column, offsets: Column) -> Column:
        """An offset outside its section counts as the nearer end."""
        positions = self.size.take(sections)
        np.maximum(np.minimum(offsets, positions, out=positions), 0, out=positions)
        positions += self.start.take(sections)
        return positions


class Deletions(NamedTuple):
    position: Column
    length: Column


def read_contents(
    sections: InputSections, symbols: GlobalSymbols, matching: Matching
) -> tuple[Contents, InputRelocs]:
    allocated = sections.live & sections.flagged(elf.SHF_ALLOC) & ~sections.is_synthetic
    tables, word = rela_tables(sections, allocated), sections.layouts.word_size
    # No pass looks at plain data that has no relocation, so it goes straight from its file to the output.
    is_inert = sections.named_like(b".rodata", b".data") & ~sections.flagged(elf.SHF_EXECINSTR)
    is_inert[sections.in_same_file(tables.table, sections.info[tables.table])] = False
    contents = _concatenate(sections, allocated & ~is_inert)
    relocs = _read_in_batches(sections, symbols, tables, contents.start)
    # .ctors and .dtors run backwards, so they are reversed on their way into .init_array and .fini_array.
    is_reversed = matching.placed_in(b".init_array", b".fini_array") & sections.named_like(
        b".ctors", b".dtors"
    )
    if (is_reversed := is_reversed & (contents.size > word) & (contents.size % word == 0)).any():
        for first, length in rows_of(contents.start, contents.size, where=is_reversed):
            words = contents.data[first : first + length].reshape(-1, word)
            words[:] = words[::-1].copy()
        rows = flatnonzero(is_reversed[relocs.section] & (relocs.offset % word == 0))
        relocs.offset[rows] = np.maximum(contents.size[relocs.section[rows]] - word - relocs.offset[rows], 0)
        relocs.position[rows] = contents.start[relocs.section[rows]] + relocs.offset[rows]
    if (relocs.position[1:] < relocs.position[:-1]).any():
        relocs = take(relocs, np.argsort(relocs.position, kind="stable"))
    return contents, InputRelocs(relocs)


def _read_in_batches(
    sections: InputSections, symbols: GlobalSymbols, tables: RelaRanges, starts: Column
) -> Relocs:
    """Reading takes twice the memory of its result."""
    total = int(tables.length.sum())
    columns = [np.empty(total, np.uint8 if name in BYTE_COLUMNS else np.int64) for name in Relocs._fields]

    def read(job: tuple[RelaRanges, slice]) -> None:
        batch, rows = job
        parts: tuple[Any, ...] = read_relocs(sections, symbols, batch, starts)
        for member, part in zip(columns, parts, strict=True):
            member[rows] = part

    map_on_all_cores(read, list(zip(tables.batches(batch_size(total)), row_batches(total), strict=True)))
    return Relocs._make(columns)


def _concatenate(sections: InputSections, chosen: Mask) -> Contents:
    """Loaded sections are never compressed, so their bytes are those of the files."""
    ids = flatnonzero(chosen & (sections.type != elf.SHT_NOBITS))
    sizes, offsets = sections.size[ids], sections.offset[ids]
    bounds = _MARGIN + running_total(sizes + _MARGIN + -sizes % 4)
    start, size = np.zeros((2, len(sections)), np.int64)
    start[ids], size[ids] = bounds[:-1], sizes
    data = np.zeros(bounds[-1], np.uint8)
    target, views = data.data, [file.view for file in sections.objects]
    stretches = sections.file[ids], bounds[:-1], bounds[:-1] + sizes, offsets, offsets + sizes
    for file, first, end, source, source_end in rows_of(*stretches, where=sizes > 0):
        target[first:end] = views[file][source:source_end]
    return Contents(data, start, size)
