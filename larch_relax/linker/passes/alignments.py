"""The R_LARCH_ALIGN relocations, checked: deleting anything but NOPs would change the program."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP, decode_align
from larch_relax.columns import NO_ROWS, Column, Mask, distinct, flatnonzero, rows_of, spans, take
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.relocs import MAX_DIAGNOSTICS, InputRelocs
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.padding import decode_alignments
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_MARKER, WIDTH
from larch_relax.tuples import NamedTuple


class AlignRelocs(NamedTuple):
    """By position."""

    section: Column
    position: Column
    boundary: Column
    max_bytes: Column
    dropped: Mask
    """Whether --drop-padding takes all its NOPs."""

    @staticmethod
    def none() -> "AlignRelocs":
        return AlignRelocs(NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS, np.zeros(0, bool))

    @property
    def limit(self) -> Column:
        """`max_bytes` for the layout. No NOP fits in one byte."""
        return np.where(self.dropped, 1, self.max_bytes)

    @property
    def reserved(self) -> Column:
        return self.boundary - 4


def read_align_relocs(
    sections: InputSections, symbols: GlobalSymbols, contents: Contents, relocs: InputRelocs, live: Mask
) -> AlignRelocs:
    rows = flatnonzero((relocs.type == r.ALIGN.number) & live)
    section, addend = relocs.section[rows], relocs.addend[rows]
    packed = relocs.symbol[rows] != symbols.first_local_key[sections.file[section]]
    boundary, max_bytes = decode_alignments(packed, addend)
    aligns = AlignRelocs(section, relocs.position[rows], boundary, max_bytes, np.zeros(len(rows), bool))
    causes = (
        _malformed(aligns, packed, addend)
        or _misplaced(contents, aligns)
        or _not_on_nops(contents, aligns, relocs)
    )
    raise_any(
        [
            Diagnostic(sections.place(section[row], int(relocs.offset[rows[row]])), f"R_LARCH_ALIGN: {cause}")
            for row, cause in sorted(causes.items())[:MAX_DIAGNOSTICS]
        ]
    )
    return take(aligns, aligns.reserved > 0)


def _malformed(aligns: AlignRelocs, packed: Mask, addends: Column) -> dict[int, str]:
    causes, rows = {}, flatnonzero(aligns.boundary == 0)
    for row, has_symbol, addend in rows_of(rows, packed[rows], addends[rows]):
        try:
            decode_align(has_symbol, addend)
        except ValueError as cause:
            causes[row] = str(cause)
    return causes


def _misplaced(contents: Contents, aligns: AlignRelocs) -> dict[int, str]:
    ends, real = aligns.position + aligns.reserved, flatnonzero(aligns.reserved)
    too_long = real[(ends > (contents.start + contents.size)[aligns.section])[real]]
    overlapping = real[1:][aligns.position[real[1:]] < ends[real[:-1]]]
    causes = dict.fromkeys(overlapping.tolist(), "its NOPs overlap those of the one before")
    return causes | dict.fromkeys(too_long.tolist(), "its NOPs run past the end of the section")


def _not_on_nops(contents: Contents, aligns: AlignRelocs, relocs: InputRelocs) -> dict[int, str]:
    starts, counts = aligns.position, aligns.reserved // 4
    if not len(starts):
        return {}
    words = read_words(contents.data, np.repeat(starts & 3, counts) + 4 * spans(starts >> 2, counts))
    on_code = distinct(np.repeat(np.arange(len(counts)), counts)[words != NOP])

    patches = flatnonzero(~IS_MARKER.take(relocs.type))
    positions = relocs.position.take(patches)
    reaches = np.append(positions + WIDTH.take(relocs.type.take(patches)), 0)
    last_before_end = np.searchsorted(positions, starts + 4 * counts) - 1
    patched = flatnonzero((reaches[last_before_end] > starts) & (counts > 0))
    causes = dict.fromkeys(on_code.tolist(), "it does not stand on NOPs")
    return causes | dict.fromkeys(patched.tolist(), "another relocation patches its NOPs")
