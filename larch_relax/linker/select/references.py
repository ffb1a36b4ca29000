"""The relocations that act on loaded sections, with their marks and partners found."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Reloc, Target
from larch_relax.columns import Bytes, Column, Mask, find_sorted, mask_of, take
from larch_relax.elf import constants as elf
from larch_relax.errors import raise_any
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.select.relocs import Relocs, diagnose, fold_places
from larch_relax.linker.select.selection import Selection
from larch_relax.linker.select.stage import Stage
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_MARKER, JIRL_LO12, TARGET, tabulate, where


def _own_or_partners_target(row: Reloc) -> Target:
    return r.BY_NUMBER[row.number - 1].target if row.target is Target.PARTNER else row.target


_IS_PCADD_HIGH = where(lambda row: row.name.endswith("PCADD_HI20"))
_KIND = tabulate(_own_or_partners_target).astype(np.uint8)
_ABOUT_THE_SYMBOL = ("addend", "entry", "symbol", "symbol_type", "target", "value")


class References(NamedTuple):
    relocs: Relocs
    position: Column
    marked: Mask
    thread_local: Mask
    lows: Column
    highs: Column
    """The rows of each PCADD_LO12, and of its HI20. The LO12 has been given the HI20's symbol."""
    labels: Column
    """The symbol that each of those LO12 had."""


def kinds_of(relocs: Relocs, thread_local: Mask) -> Bytes:
    """Each row's Target. The GOT types serve general-dynamic sequences too, and a LO12 follows its HI20."""
    kinds = _KIND.take(relocs.type)
    kinds[(kinds == Target.GOT) & thread_local] = Target.GD
    return kinds


def gather_references(program: Program, selection: Selection) -> References:
    sections, stage, every = program.sections, selection.stage, selection.relocs
    rows = np.flatnonzero(selection.live_relocs & ~IS_MARKER.take(every.type))
    relocs, position = take(every, rows), stage.relocated.take(rows)
    fold_places(sections, relocs)
    marked = mask_of(len(stage.data), stage.relocated.compress(every.type == r.RELAX.number)).take(position)
    marked &= sections.flagged(elf.SHF_EXECINSTR).take(relocs.section) & (position & 3 == 0)
    shared = np.flatnonzero(position[1:] == position[:-1])
    marked[shared] = marked[shared + 1] = False

    page_offsets = np.flatnonzero(relocs.type == r.PCALA_LO12.number)
    on_jirl = op.JIRL.matches(read_words(stage.data, position[page_offsets]))
    relocs.type[page_offsets[on_jirl]] = JIRL_LO12.number
    lows, highs = _find_partners(program, stage, relocs, position)
    labels = relocs.symbol[lows]
    for name in _ABOUT_THE_SYMBOL:
        getattr(relocs, name)[lows] = getattr(relocs, name)[highs]
    relocs.type[lows] = relocs.type[highs] + 1
    thread_local = (relocs.symbol_type == elf.STT_TLS) | sections.flagged(elf.SHF_TLS).take(relocs.target)
    return References(relocs, position, marked, thread_local, lows, highs, labels)


def _find_partners(program: Program, stage: Stage, relocs: Relocs, position: Column) -> tuple[Column, Column]:
    lows = np.flatnonzero(TARGET.take(relocs.type) == Target.PARTNER)
    if not len(lows):
        return lows, lows
    candidates = np.flatnonzero(_IS_PCADD_HIGH.take(relocs.type))
    found = find_sorted(position[candidates], stage.positions(relocs.target[lows], relocs.value[lows]))
    raise_any(diagnose(program, relocs, lows[found < 0], "must name the label of a PCADD_HI20 instruction"))
    return lows, candidates[found]
