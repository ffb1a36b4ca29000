"""The relocations that patch the output, with their R_LARCH_RELAX marks and their PCADD partners found."""

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import (
    Bytes,
    Column,
    Mask,
    find_sorted,
    flatnonzero,
    join,
    mask_of,
    running_total,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.errors import raise_any
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.relocs import InputRelocs, LiveRelocs, Relocs, diagnose, fold_section_offsets
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import (
    IS_MARKER,
    IS_ON_INSTRUCTION,
    JIRL_LO12,
    PCADD_LOW_HALF,
    TARGET,
    tabulate,
    where,
)
from larch_relax.tuples import NamedTuple

_HIGH_HALVES = {low: high for high, low in r.PCADD_PAIRS.items()}
_TARGET_OF_PAIR = tabulate(lambda row: _HIGH_HALVES.get(row, row).target).astype(np.uint8)
_IS_SHARED_WITH_TLS = where(
    lambda row: row.target is Target.GOT and row.field not in (fields.HI20, fields.HI20_ROUNDED)
)
_SYMBOL_COLUMNS = ("addend", "entry", "symbol", "symbol_type", "target", "value")


class PcaddPairs(NamedTuple):
    """The row of each PCADD_LO12 and of its HI20, whose symbol it has been given in place of `label`."""

    low: Column
    high: Column
    label: Column


class References(NamedTuple):
    relocs: LiveRelocs
    thread_local: Mask
    marked: Mask
    """For the rows on instructions only."""
    pairs: PcaddPairs

    def target_kinds(self, types: Bytes, rows: Column | slice = slice(None)) -> Bytes:
        """The Target of those rows. General-dynamic TLS uses GOT types behind its first instruction."""
        kinds = _TARGET_OF_PAIR.take(types)
        kinds[_IS_SHARED_WITH_TLS.take(types) & self.thread_local[rows]] = Target.GD
        return kinds


def gather_references(
    sections: InputSections, symbols: GlobalSymbols, contents: Contents, every: InputRelocs, is_live: Mask
) -> References:
    rows = flatnonzero(is_live & ~IS_MARKER.take(every.type))
    position, on_instruction = every.position.take(rows), IS_ON_INSTRUCTION.take(every.type.take(rows))
    # A mark counts only on an instruction that has no second relocation.
    place = running_total(every.position[1:] != every.position[:-1])
    is_mark = mask_of(len(place), place.compress(every.type == r.RELAX.number))
    is_mark[place[rows[1:][position[1:] == position[:-1]]]] = False
    instructions = rows.compress(on_instruction)
    relocs = fold_section_offsets(sections, take(every, join([instructions, rows.compress(~on_instruction)])))
    code = take(relocs, slice(len(instructions)))
    marked = is_mark.take(place.take(instructions)) & (code.position & 3 == 0)
    marked &= sections.flagged(elf.SHF_EXECINSTR).take(code.section)

    page_offsets = flatnonzero(code.type == r.PCALA_LO12.number)
    on_jirl = op.JIRL.matches(read_words(contents.data, code.position[page_offsets]))
    relocs.type[page_offsets[on_jirl]] = JIRL_LO12.number
    pairs = _find_pairs(sections, symbols, contents, code)
    for name in _SYMBOL_COLUMNS:
        getattr(relocs, name)[pairs.low] = getattr(relocs, name)[pairs.high]
    relocs.type[pairs.low] = PCADD_LOW_HALF[relocs.type[pairs.high]]
    thread_local = (relocs.symbol_type == elf.STT_TLS) | sections.flagged(elf.SHF_TLS).take(relocs.target)
    return References(LiveRelocs(relocs), thread_local, marked, pairs)


def _find_pairs(
    sections: InputSections, symbols: GlobalSymbols, contents: Contents, code: Relocs
) -> PcaddPairs:
    lows = flatnonzero(TARGET.take(code.type) == Target.PARTNER)
    highs = flatnonzero(PCADD_LOW_HALF.take(code.type)) if len(lows) else lows
    found = find_sorted(code.position[highs], contents.positions(code.target[lows], code.value[lows]))
    raise_any(
        diagnose(sections, symbols, code, lows[found < 0], "must name the label of a PCADD_HI20 instruction")
    )
    return PcaddPairs(lows, highs[found], code.symbol[lows])
