"""Keeping what the final link needs in order to relax, and joining sections would lose.

- A section's alignment is no longer on record once it stands behind code that may shrink, so it gets
  NOPs and an R_LARCH_ALIGN.
- No other linker moves `section + addend` with its byte, so such references get a local symbol.
"""

from itertools import count

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Lists, Mask, mask_of, number_distinct, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.packing import Packer, SectionSizes
from larch_relax.linker.layout.symbol_values import OutputSymbols, output_symbols
from larch_relax.linker.passes.alignments import AlignRelocs
from larch_relax.linker.passes.contents import Contents, Deletions
from larch_relax.linker.passes.merge import NO_HINTS, merge_sections
from larch_relax.linker.passes.output_sections import OutputSections
from larch_relax.linker.relocs import Relocs, section_offset_rows
from larch_relax.linker.script.syntax import DOT, Assignment, InputRule
from larch_relax.relax.types import is_one_of
from larch_relax.tuples import NamedTuple


class Realignment(NamedTuple):
    """For each section."""

    shrinks: Mask
    is_behind: Mask
    """Some section before it in its output shrinks."""
    lead: Column
    """The bytes of NOPs that go in front of it."""


def plan_realignment(sections: InputSections, plan: OutputSections, relocs: Relocs) -> Realignment:
    shrinks = mask_of(len(sections), relocs.section[is_one_of(relocs.type, r.RELAX, r.ALIGN)])
    shrinks &= sections.flagged(elf.SHF_EXECINSTR)
    members = plan.runs.items
    first_to_shrink = np.full(len(plan), len(members))
    rows = np.flatnonzero(shrinks[members])
    np.minimum.at(first_to_shrink, plan.output_of[members[rows]], rows)
    is_behind = mask_of(
        len(sections), members[np.arange(len(members)) > first_to_shrink[plan.output_of[members]]]
    )
    return Realignment(shrinks, is_behind, np.maximum(sections.align - 4, 0) * is_behind)


def unrelaxed_packer(
    sections: InputSections,
    plan: OutputSections,
    contents: Contents,
    dropped: Deletions,
    realignment: Realignment,
) -> Packer:
    """Nothing is merged, and every NOP stays."""
    sizes = SectionSizes(sections.size, sections.align - realignment.lead, realignment.lead)
    unmerged, no_aligns = merge_sections(sections, Lists.of([]), NO_HINTS), AlignRelocs.none()
    return Packer(plan.runs, sizes, contents, unmerged, no_aligns, dropped)


def check_dot_moves(plan: OutputSections, realignment: Realignment) -> list[Diagnostic]:
    """Nothing in an object can hold a section at the place that a script moved it to."""
    lost = []
    for description, numbers in plan.outputs:
        runs, move = count(plan.run_bounds[numbers.start]), None
        for item in description.body:
            if isinstance(item, Assignment) and item.name == DOT:
                move = item
            elif isinstance(item, InputRule) and len(run := plan.runs[next(runs)]):
                lost += [move] if move and realignment.is_behind[run[0]] else []
                move = None
    return [
        Diagnostic(move.place, "under -r, this move would be lost when the code before it shrinks")
        for move in lost
    ]


class Labels(NamedTuple):
    """The local symbols that replace section symbols in code that moves."""

    symbols: OutputSymbols
    rows: Column
    """The relocations that use them."""
    numbers: Column
    addends: Column


def make_labels(sections: InputSections, relocs: Relocs, realignment: Realignment) -> Labels:
    """Makes a label at the section's start, or at the place referred to if the section can shrink."""
    moves = (realignment.shrinks | realignment.is_behind)[relocs.target]
    rows = np.flatnonzero((relocs.symbol_type == elf.STT_SECTION) & moves & (relocs.type != r.ALIGN.number))
    chosen = take(relocs, rows)
    is_place = mask_of(len(rows), section_offset_rows(sections, chosen))
    offsets = np.clip(chosen.addend, 0, sections.size[chosen.target]) * (
        is_place & realignment.shrinks[chosen.target]
    )
    firsts, numbers = number_distinct(chosen.target * (offsets.max(initial=0) + 1) + offsets)
    symbols = output_symbols(
        len(firsts), section=chosen.target[firsts], value=(chosen.value + offsets)[firsts]
    )
    return Labels(symbols, rows, numbers, chosen.addend - offsets)
