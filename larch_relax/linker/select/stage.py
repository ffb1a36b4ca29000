"""The stage: the bytes of all loaded sections in one buffer, and the relocations on them.

A position is an offset in that buffer. Everything is decided and patched at positions, and the
bytes that remain are copied out once.
"""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP, decode_align
from larch_relax.columns import Bytes, Column, Mask, distinct, mask_of, rows_of, running_total, spans, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import NO_FILE
from larch_relax.linker.select.relocs import MAX_DIAGNOSTICS, Relocs, in_order, read_relocs, tables_for
from larch_relax.relax.padding import decode_alignments
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import WIDTH

_MARGIN = 8
"""Keeps a section's end apart from the next one's start, and any read inside the buffer."""


class Stage(NamedTuple):
    data: Bytes
    start: Column
    size: Column
    """Both are 0 for a section that is not on the stage."""

    def positions(self, sections: Column, offsets: Column) -> Column:
        """An offset outside its section counts as the nearer end."""
        positions: Column = self.start[sections] + np.minimum(np.maximum(offsets, 0), self.size[sections])
        return positions


class Cuts(NamedTuple):
    position: Column
    length: Column


class Paddings(NamedTuple):
    """The R_LARCH_ALIGN relocations, by position."""

    section: Column
    position: Column
    boundary: Column
    max_bytes: Column

    @property
    def reserved(self) -> Column:
        return self.boundary - 4


def build_stage(program: Program, wanted: Mask) -> tuple[Stage, Relocs]:
    """The relocations come sorted by position."""
    sections = program.sections
    loaded = wanted & sections.flagged(elf.SHF_ALLOC) & (sections.file != NO_FILE)
    staged = np.flatnonzero(loaded & (sections.type != elf.SHT_NOBITS))
    margins = _MARGIN + -sections.size[staged] % 4
    start, size = np.zeros((2, len(sections)), np.int64)
    start[staged] = _MARGIN + running_total(sections.size[staged] + margins)[:-1]
    size[staged] = sections.size[staged]
    blanks = [bytes(length) for length in range(_MARGIN + 4)]
    pieces: list[bytes | bytearray | memoryview] = [blanks[_MARGIN]] * (2 * len(staged) + 1)
    pieces[1::2], pieces[2::2] = sections.contents(staged), [blanks[length] for length in margins.tolist()]
    stage = Stage(np.frombuffer(bytearray().join(pieces), np.uint8), start, size)
    relocs = read_relocs(program, tables_for(sections, loaded))
    return stage, in_order(relocs, start[relocs.section] + relocs.offset)


def read_paddings(program: Program, stage: Stage, relocs: Relocs, live: Mask) -> Paddings:
    """Deleting anything but NOPs would change the program, so each is checked."""
    aligns = take(relocs, (relocs.type == r.ALIGN.number) & live)
    files = program.sections.file[aligns.section]
    packed = aligns.symbol != program.symbols.first_local_key[files]
    alignments = decode_alignments(packed, aligns.addend)
    paddings = Paddings(aligns.section, stage.start[aligns.section] + aligns.offset, *alignments)
    causes = {
        row: _malformed(packed[row], aligns.addend[row])
        for row in np.flatnonzero(paddings.boundary == 0).tolist()
    }
    for row in np.flatnonzero(aligns.offset + paddings.reserved > stage.size[aligns.section]).tolist():
        causes[row] = f"its {paddings.reserved[row]} bytes of NOPs run past the end of the section"
    if not causes:
        causes = _faults_in_padding(stage, paddings, relocs)
    raise_any(
        [
            Diagnostic(
                program.sections.place(aligns.section[row], int(aligns.offset[row])),
                f"R_LARCH_ALIGN: {cause}",
            )
            for row, cause in sorted(causes.items())[:MAX_DIAGNOSTICS]
        ]
    )
    return take(paddings, paddings.reserved > 0)


def _malformed(packed: bool, addend: int) -> str:
    try:
        decode_align(int(packed), int(addend))
    except ValueError as cause:
        return str(cause)
    raise AssertionError("the addend is sound")


def _faults_in_padding(stage: Stage, paddings: Paddings, relocs: Relocs) -> dict[int, str]:
    real = np.flatnonzero(paddings.reserved > 0)
    starts, ends = paddings.position[real], (paddings.position + paddings.reserved)[real]
    if len(overlapping := real[1:][starts[1:] < ends[:-1]]):
        return dict.fromkeys(overlapping.tolist(), "its NOPs overlap those of the one before")
    counts = (ends - starts) // 4
    words = read_words(stage.data, np.repeat(starts & 3, counts) + 4 * spans(starts >> 2, counts))
    causes = dict.fromkeys(
        distinct(np.repeat(real, counts)[words != NOP]).tolist(), "it does not stand on NOPs"
    )

    patched = np.flatnonzero(WIDTH[relocs.type])
    positions = stage.start[relocs.section[patched]] + relocs.offset[patched]
    before_end = np.searchsorted(positions, ends) - 1
    reach = np.append(positions + WIDTH[relocs.type[patched]], 0)[before_end]
    return causes | dict.fromkeys(real[reach > starts].tolist(), "another relocation patches its NOPs")


def reverse_constructor_lists(program: Program, stage: Stage, relocs: Relocs, moved: Mask) -> Relocs:
    """.ctors and .dtors run in the opposite order to the arrays that they are moved into."""
    sections, word = program.sections, program.sections.layouts.word_size
    lists = np.flatnonzero(moved & (stage.size > word) & (stage.size % word == 0))
    if not len(lists):
        return relocs
    for start, size in rows_of(stage.start[lists], stage.size[lists]):
        entries = stage.data[start : start + size].reshape(-1, word)
        entries[:] = entries[::-1].copy()
    rows = np.flatnonzero(mask_of(len(sections), lists)[relocs.section] & (relocs.offset % word == 0))
    relocs.offset[rows] = np.maximum(stage.size[relocs.section[rows]] - word - relocs.offset[rows], 0)
    return in_order(relocs, stage.start[relocs.section] + relocs.offset)
