"""The R_LARCH_ALIGN relocations, checked: deleting anything but NOPs would change the program."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP, decode_align
from larch_relax.columns import Column, Mask, distinct, rows_of, spans, take
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.select.relocs import MAX_DIAGNOSTICS, Relocs
from larch_relax.linker.select.stage import Stage
from larch_relax.relax.padding import decode_alignments
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_MARKER, WIDTH


class Paddings(NamedTuple):
    """By position."""

    section: Column
    position: Column
    boundary: Column
    max_bytes: Column

    @property
    def reserved(self) -> Column:
        return self.boundary - 4


def read_paddings(program: Program, stage: Stage, relocs: Relocs, live: Mask) -> Paddings:
    rows = np.flatnonzero((relocs.type == r.ALIGN.number) & live)
    section, addend = relocs.section[rows], relocs.addend[rows]
    packed = relocs.symbol[rows] != program.symbols.first_local_key[program.sections.file[section]]
    paddings = Paddings(section, stage.relocated[rows], *decode_alignments(packed, addend))
    causes = (
        _malformed(paddings, packed, addend)
        or _misplaced(stage, paddings)
        or _not_on_nops(stage, paddings, relocs)
    )
    raise_any(
        [
            Diagnostic(
                program.sections.place(section[row], int(relocs.offset[rows[row]])), f"R_LARCH_ALIGN: {cause}"
            )
            for row, cause in sorted(causes.items())[:MAX_DIAGNOSTICS]
        ]
    )
    return take(paddings, paddings.reserved > 0)


def _malformed(paddings: Paddings, packed: Mask, addends: Column) -> dict[int, str]:
    causes, rows = {}, np.flatnonzero(paddings.boundary == 0)
    for row, has_symbol, addend in rows_of(rows, packed[rows], addends[rows]):
        try:
            decode_align(has_symbol, addend)
        except ValueError as cause:
            causes[row] = str(cause)
    return causes


def _misplaced(stage: Stage, paddings: Paddings) -> dict[int, str]:
    ends, real = paddings.position + paddings.reserved, np.flatnonzero(paddings.reserved)
    too_long = real[(ends > (stage.start + stage.size)[paddings.section])[real]]
    overlapping = real[1:][paddings.position[real[1:]] < ends[real[:-1]]]
    causes = dict.fromkeys(overlapping.tolist(), "its NOPs overlap those of the one before")
    return causes | dict.fromkeys(too_long.tolist(), "its NOPs run past the end of the section")


def _not_on_nops(stage: Stage, paddings: Paddings, relocs: Relocs) -> dict[int, str]:
    starts, counts = paddings.position, paddings.reserved // 4
    words = read_words(stage.data, np.repeat(starts & 3, counts) + 4 * spans(starts >> 2, counts))
    on_code = distinct(np.repeat(np.arange(len(counts)), counts)[words != NOP])

    patches = np.flatnonzero(~IS_MARKER.take(relocs.type))
    positions = stage.relocated.take(patches)
    reaches = np.append(positions + WIDTH.take(relocs.type.take(patches)), 0)
    last_before_end = np.searchsorted(positions, starts + 4 * counts) - 1
    patched = np.flatnonzero((reaches[last_before_end] > starts) & (counts > 0))
    causes = dict.fromkeys(on_code.tolist(), "it does not stand on NOPs")
    return causes | dict.fromkeys(patched.tolist(), "another relocation patches its NOPs")
