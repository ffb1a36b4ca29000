"""The PLT with its .got.plt, and the IPLT, whose entries call IFUNCs."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import HI20_ROUNDED, LO12
from larch_relax.arch.opcodes import T0, T1, T2, T3, ZERO
from larch_relax.columns import (
    Column,
    Mask,
    column,
    distinct,
    flatnonzero,
    join,
    join_tables,
    number_distinct,
    take,
)
from larch_relax.elf.layouts import Layouts
from larch_relax.errors import error
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.passes.scan_relocs import Needs
from larch_relax.linker.relocs import LiveRelocs
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.synthetic.dynrel import DynamicRelocs, words_at
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections, pack_words
from larch_relax.tuples import NamedTuple

HEADER_SIZE, ENTRY_SIZE = 32, 16
RESERVED_SLOTS = 2


class Plt(NamedTuple):
    offset: Column
    """For each symbol, that of its entry in the PLT, or 0."""
    iplt_offset: Column
    """For each use of an IFUNC, that of its entry in the IPLT."""
    slots: DynamicRelocs
    sections: SyntheticSections


def plan_plt(layouts: Layouts, relocs: LiveRelocs, needs: Needs, is_copied: Mask) -> Plt:
    uses, word, bits = needs.uses, layouts.word_size, layouts.bits
    called = uses.symbol[uses.is_call & uses.is_preemptible & ~is_copied[uses.symbol]]
    symbols, offset = (
        distinct(join([called, flatnonzero(needs.canonical_plt)])),
        np.zeros(len(is_copied), np.int64),
    )
    offset[symbols] = HEADER_SIZE + ENTRY_SIZE * np.arange(len(symbols))
    firsts, numbers = number_distinct(relocs.symbol[uses.rows[uses.is_ifunc]])
    ifuncs, count = take(relocs, uses.rows[uses.is_ifunc][firsts]), len(symbols)

    def plt(layout: Layout) -> bytes:
        address, slots = layout.start_of(Synthetic.PLT), layout.start_of(Synthetic.GOT_PLT)
        return _header(bits, slots - address) + _entries(
            bits, address + HEADER_SIZE, slots + RESERVED_SLOTS * word, count
        )

    def got_plt(layout: Layout) -> bytes:
        return pack_words(layouts, column([-1, 0] + [layout.start_of(Synthetic.PLT)] * count))

    def iplt(layout: Layout) -> bytes:
        return _entries(
            bits, layout.start_of(Synthetic.IPLT), layout.start_of(Synthetic.IGOT_PLT), len(firsts)
        )

    slots = words_at(Synthetic.GOT_PLT, word * (RESERVED_SLOTS + np.arange(count)))
    ifunc_slots = words_at(Synthetic.IGOT_PLT, word * np.arange(len(firsts)))
    slots = slots.having(type=r.JUMP_SLOT.number, symbol=symbols)
    ifunc_slots = ifunc_slots.having(type=r.IRELATIVE.number, target=ifuncs.target, value=ifuncs.value)
    return Plt(
        offset=offset,
        iplt_offset=ENTRY_SIZE * numbers,
        slots=join_tables(DynamicRelocs, [slots, ifunc_slots]),
        sections={
            Synthetic.PLT: SyntheticSection(count and HEADER_SIZE + ENTRY_SIZE * count, plt),
            Synthetic.GOT_PLT: SyntheticSection(count and word * (RESERVED_SLOTS + count), got_plt),
            Synthetic.IPLT: SyntheticSection(ENTRY_SIZE * len(firsts), iplt),
            Synthetic.IGOT_PLT: SyntheticSection(word * len(firsts)),
        },
    )


def _entries(bits: int, address: int, first_slot: int, count: int) -> bytes:
    """pcaddu12i $t3; ld $t3; jirl $t1, $t3; nop"""
    distances = first_slot - address + (bits // 8 - ENTRY_SIZE) * np.arange(count)
    if bits == 64 and not r.ROUNDED_32.holds(distances).all():
        raise error(".plt", "the PLT is more than 2 GiB from its slots in .got.plt")
    words = np.empty((count, 4), "<u4")
    words[:, 0] = HI20_ROUNDED.insert(op.PCADDU12I(T3), distances)
    words[:, 1] = LO12.insert(op.FOR_BITS[bits].ld(T3, T3), distances)
    words[:, 2:] = op.JIRL(T1, T3), NOP
    return words.tobytes()


def _header(bits: int, to_slots: int) -> bytes:
    """Turns the return address in $t1 into the slot's offset, and calls the loader."""
    machine, word = op.FOR_BITS[bits], bits // 8
    header = [
        HI20_ROUNDED.insert(op.PCADDU12I(T2), to_slots),
        machine.sub(T1, T1, T3),
        LO12.insert(machine.ld(T3, T2), to_slots),
        LO12.insert(machine.addi(T1, T1), -HEADER_SIZE - 12),
        LO12.insert(machine.addi(T0, T2), to_slots),
        machine.srli(T1, T1, (ENTRY_SIZE // word).bit_length() - 1),
        machine.ld(T0, T0, word),
        op.JIRL(ZERO, T3),
    ]
    return np.array(header, "<u4").tobytes()
