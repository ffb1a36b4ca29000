"""Dynamic relocations, and their tables: .rela.dyn, .rela.plt, .rela.iplt and .relr.dyn."""

from functools import partial

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    column,
    distinct,
    flatnonzero,
    join,
    rows_of,
    running_total,
    select,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.rela import pack_rela
from larch_relax.files import Buffer
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.parallel import map_rows
from larch_relax.linker.passes.match import Matching
from larch_relax.linker.relocs import Relocs, TargetStatus
from larch_relax.linker.section_ids import ABS, UNDEF, Synthetic
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections, pack_words
from larch_relax.tuples import NamedTuple

NO_SYMBOL = -1


class DynamicRelocs(NamedTuple):
    """Words at `section + offset`. Each holds `target + value + addend` or, with a symbol, the addend."""

    section: Column
    offset: Column
    type: Column
    """R_LARCH_NONE for a GOT slot whose value the linker knows."""
    symbol: Column
    target: Column
    value: Column
    addend: Column
    is_tls_offset: Column

    def having(self, **members: Column | Mask | int) -> "DynamicRelocs":
        filled = {name: np.empty(len(self.offset), np.int64) for name in members}
        for name, values in members.items():
            filled[name][:] = values
        return self._replace(**filled)

    def leading_to(self, relocs: Relocs, preemptible: Mask) -> "DynamicRelocs":
        symbols = np.where(preemptible, relocs.symbol, NO_SYMBOL)
        return self._replace(symbol=symbols, target=relocs.target, value=relocs.value, addend=relocs.addend)

    def values(self, layout: Layout) -> Column:
        known = layout.addresses.of(self.target, self.value)
        known -= layout.tls_start * self.is_tls_offset * (self.target != UNDEF)
        return np.where(self.symbol == NO_SYMBOL, known, 0) + self.addend


def words_at(section: Column | int, offsets: Column) -> DynamicRelocs:
    blank = DynamicRelocs._make([np.zeros(len(offsets), np.int64)] * len(DynamicRelocs._fields))
    return blank.having(section=section, offset=offsets, symbol=NO_SYMBOL, target=ABS)


def address_types(options: Options, status: TargetStatus) -> Column:
    """The dynamic relocation that a word needs to hold an address."""
    moves = ~status.absolute & options.position_independent
    tests, rows = (
        [status.preemptible, status.irelative, moves],
        (r.POINTER[options.layouts.bits], r.IRELATIVE, r.RELATIVE),
    )
    return select(tests, [row.number for row in rows], 0)


def relocs_for_data(options: Options, relocs: Relocs, status: TargetStatus) -> DynamicRelocs:
    rows = flatnonzero((relocs.type == r.POINTER[options.layouts.bits].number) & options.is_dynamic)
    types = address_types(options, take(status, rows))
    rows, types = rows.compress(types), types.compress(types)
    needed = relocs.section, relocs.offset, relocs.symbol, relocs.target, relocs.value, relocs.addend
    section, offset, symbol, target, value, addend = (member.take(rows) for member in needed)
    symbol[~status.preemptible.take(rows)] = NO_SYMBOL
    return DynamicRelocs(section, offset, types, symbol, target, value, addend, np.zeros(len(rows), np.int64))


RelocTables = dict[Synthetic, DynamicRelocs]


def sort_dynamic_relocs(
    options: Options, sections: InputSections, matching: Matching, relocs: DynamicRelocs
) -> RelocTables:
    word = sections.layouts.word_size
    relative, irelative, lazy = (relocs.type == row.number for row in (r.RELATIVE, r.IRELATIVE, r.JUMP_SLOT))
    packed = relative & options.pack_relative_relocs
    if packed.any():
        packed &= _stay_aligned(sections, matching)[relocs.section] & (relocs.offset % word == 0)
    symbolic = (relocs.type != 0) & ~relative & ~irelative & ~lazy
    # IFUNC resolvers run last, when what they read is relocated. Without a loader, the C library runs them.
    is_static = options.only_exports or not options.is_dynamic
    in_order = (relative & ~packed, symbolic, irelative & (not is_static))
    return {
        Synthetic.RELA_DYN: take(relocs, join(map(flatnonzero, in_order))),
        Synthetic.RELA_IPLT: take(relocs, irelative & is_static),
        Synthetic.RELA_PLT: take(relocs, lazy),
        Synthetic.RELR: take(relocs, packed),
    }


def _stay_aligned(sections: InputSections, matching: Matching) -> Mask:
    """The sections whose words are sure to lie on word boundaries, as .relr.dyn needs."""
    may_move = sections.flagged(elf.SHF_EXECINSTR) | sections.is_eh_frame
    may_move |= matching.placed_where(lambda description: description.subalign is not None)
    return (sections.align >= sections.layouts.word_size) & ~may_move


def reloc_sections(
    layouts: Layouts, tables: RelocTables, dynsym_index: Column, relr_size: int
) -> SyntheticSections:
    """`relr_size` is the room for .relr.dyn, whose size only a layout can tell."""
    word, packed = layouts.word_size, tables[Synthetic.RELR]
    relr_size = max(relr_size, word * bool(len(packed.type)))

    def rela(relocs: DynamicRelocs, layout: Layout) -> Buffer:
        places = layout.addresses.of(relocs.section, relocs.offset)
        return pack_rela(layouts, places, relocs.type, dynsym_index[relocs.symbol], relocs.values(layout))

    def relr(layout: Layout) -> bytes:
        words = encode_relr(packed, layout, word)
        # An empty bitmap says nothing, and so fills any room that is left.
        return pack_words(layouts, join([words, np.ones(relr_size // word - len(words), np.int64)]))

    sections: SyntheticSections = {
        section: SyntheticSection(layouts.rela.size * len(relocs.type), partial(rela, relocs))
        for section, relocs in tables.items()
    }
    return sections | {Synthetic.RELR: SyntheticSection(relr_size, relr)}


def encode_relr(relocs: DynamicRelocs, layout: Layout, word: int) -> Column:
    if not len(relocs.offset):
        return NO_ROWS
    return pack_places(distinct(map_rows(layout.addresses.of, relocs.section, relocs.offset)), word)


def pack_places(addresses: Column, word: int) -> Column:
    """An address, then odd words whose other bits each stand for a word that follows."""
    slots, width = addresses // word, 8 * word - 1
    # A new address is needed where the next bitmap would be empty, so only behind a wide gap.
    gaps = 1 + flatnonzero(np.diff(slots) > width)
    firsts, base = [0], int(slots[0]) + 1
    for row, before, slot in rows_of(gaps, slots[gaps - 1], slots[gaps]):
        if (slot - base) // width > (before - base) // width + 1:
            firsts.append(row)
            base = slot + 1
    heads, counts = column(firsts), np.diff(firsts, append=len(slots))
    bitmap, bit = np.divmod(slots - (slots[heads] + 1).repeat(counts), width)
    bounds = running_total(bitmap[heads + counts - 1] + 2)
    words = np.ones(bounds[-1], np.int64)
    np.add.at(words, bounds[:-1].repeat(counts) + bitmap + 1, 2 << bit)
    words[bounds[:-1]] = addresses[heads]
    return words
