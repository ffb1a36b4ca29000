"""Putting back what the final link needs, and joining would lose.

- A section's alignment is no longer on record once it stands behind code that may shrink, so it gets
  NOPs and an R_LARCH_ALIGN.
- No other linker moves `section + addend` with its byte, so such references get a local symbol.
"""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, join, mask_of, number_distinct, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.place.outputs import Plan
from larch_relax.linker.resolve.sections import Sections
from larch_relax.linker.script.syntax import DOT, Assignment, InputRule
from larch_relax.linker.select.relocs import Relocs, names_a_place
from larch_relax.linker.write.symbol_records import Described, described
from larch_relax.relax.types import is_one_of


class Drift(NamedTuple):
    """For each section."""

    shrinks: Mask
    is_behind: Mask
    """Some section before it in its output shrinks."""
    lead: Column
    """The bytes of NOPs that go in front of it."""


def find_drift(sections: Sections, plan: Plan, relocs: Relocs) -> Drift:
    shrinks = mask_of(len(sections), relocs.section[is_one_of(relocs.type, r.RELAX, r.ALIGN)])
    shrinks &= sections.flagged(elf.SHF_EXECINSTR)
    members = join(plan.runs)
    first_to_shrink = np.full(len(plan.outputs), len(members))
    rows = np.flatnonzero(shrinks[members])
    np.minimum.at(first_to_shrink, plan.output_of[members[rows]], rows)
    is_behind = mask_of(
        len(sections), members[np.arange(len(members)) > first_to_shrink[plan.output_of[members]]]
    )
    return Drift(shrinks, is_behind, np.maximum(sections.align - 4, 0) * is_behind)


def lost_moves(plan: Plan, drift: Drift) -> list[Diagnostic]:
    """Nothing in an object can hold a section at the place that a script moved it to."""
    lost = []
    for output in plan.outputs:
        runs, move = iter(output.runs), None
        for item in output.description.body:
            if isinstance(item, Assignment) and item.name == DOT:
                move = item
            elif isinstance(item, InputRule) and len(run := plan.runs[next(runs)]):
                lost += [move] if move and drift.is_behind[run[0]] else []
                move = None
    return [
        Diagnostic(move.place, "under -r, this move would be lost when the code before it shrinks")
        for move in lost
    ]


class Labels(NamedTuple):
    """The local symbols that replace section symbols in code that moves."""

    symbols: Described
    rows: Column
    """The relocations that use them."""
    numbers: Column
    addends: Column


def make_labels(sections: Sections, relocs: Relocs, drift: Drift) -> Labels:
    """One for the start of the section, or for the very place if the section itself shrinks."""
    moves = (drift.shrinks | drift.is_behind)[relocs.target]
    rows = np.flatnonzero((relocs.symbol_type == elf.STT_SECTION) & moves & (relocs.type != r.ALIGN.number))
    chosen = take(relocs, rows)
    is_place = mask_of(len(rows), names_a_place(sections, chosen))
    offsets = np.clip(chosen.addend, 0, sections.size[chosen.target]) * (
        is_place & drift.shrinks[chosen.target]
    )
    firsts, numbers = number_distinct(chosen.target * (offsets.max(initial=0) + 1) + offsets)
    symbols = described(len(firsts), section=chosen.target[firsts], value=(chosen.value + offsets)[firsts])
    return Labels(symbols, rows, numbers, chosen.addend - offsets)
