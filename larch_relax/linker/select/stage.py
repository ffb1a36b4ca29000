"""The stage: the bytes of all loaded sections in one buffer, and the relocations on them.

A position is an offset in that buffer. Everything is decided and patched at positions, and the
bytes that remain are copied out once.
"""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Bytes, Column, Mask, rows_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.files import Buffer
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import NO_FILE
from larch_relax.linker.select.relocs import Relocs, read_relocs, tables_for

_MARGIN = 8
"""Keeps a section's end apart from the next one's start, and any read inside the buffer."""


class Stage(NamedTuple):
    data: Bytes
    start: Column
    size: Column
    """Both are 0 for a section that is not on the stage."""
    relocated: Column
    """The position of each relocation, in rising order."""

    def positions(self, sections: Column, offsets: Column) -> Column:
        """An offset outside its section counts as the nearer end."""
        positions = self.size.take(sections)
        np.clip(offsets, 0, positions, out=positions)
        positions += self.start.take(sections)
        return positions


class Cuts(NamedTuple):
    position: Column
    length: Column


def build_stage(program: Program, wanted: Mask, reversed_lists: Mask) -> tuple[Stage, Relocs]:
    """`reversed_lists` are the sections whose words go in the opposite order."""
    sections, word = program.sections, program.sections.layouts.word_size
    loaded = wanted & sections.flagged(elf.SHF_ALLOC) & (sections.file != NO_FILE)
    staged = np.flatnonzero(loaded & (sections.type != elf.SHT_NOBITS))
    margins = _MARGIN + -sections.size[staged] % 4
    start, size = np.zeros((2, len(sections)), np.int64)
    start[staged] = _MARGIN + running_total(sections.size[staged] + margins)[:-1]
    size[staged] = sections.size[staged]
    blanks = [bytes(length) for length in range(_MARGIN + 4)]
    pieces: list[Buffer] = [blanks[_MARGIN]] * (2 * len(staged) + 1)
    pieces[1::2], pieces[2::2] = sections.contents(staged), [blanks[length] for length in margins.tolist()]
    data = np.frombuffer(bytearray().join(pieces), np.uint8)

    relocs = read_relocs(program, tables_for(sections, loaded))
    if (lists := reversed_lists & (size > word) & (size % word == 0)).any():
        for first, length in rows_of(start[lists], size[lists]):
            words = data[first : first + length].reshape(-1, word)
            words[:] = words[::-1].copy()
        rows = np.flatnonzero(lists[relocs.section] & (relocs.offset % word == 0))
        relocs.offset[rows] = np.maximum(size[relocs.section[rows]] - word - relocs.offset[rows], 0)
    positions = start.take(relocs.section) + relocs.offset
    if (positions[1:] < positions[:-1]).any():
        order = np.argsort(positions, kind="stable")
        relocs, positions = take(relocs, order), positions[order]
    return Stage(data, start, size, positions), relocs
