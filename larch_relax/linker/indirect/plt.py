"""The instructions of the PLT, and of the stubs for IFUNCs."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import HI20_ROUNDED, LO12
from larch_relax.arch.opcodes import T0, T1, T2, T3, ZERO
from larch_relax.errors import error

PLT_HEADER_SIZE, PLT_ENTRY_SIZE = 32, 16
RESERVED_PLT_SLOTS = 2


def entries_code(bits: int, address: int, first_slot: int, count: int) -> bytes:
    """pcaddu12i $t3; ld $t3; jirl $t1, $t3; nop"""
    distances = first_slot - address + (bits // 8 - PLT_ENTRY_SIZE) * np.arange(count)
    if bits == 64 and not r.ROUNDED_32.holds(distances).all():
        raise error(".plt", "the PLT is more than 2 GiB from its slots in .got.plt")
    words = np.empty((count, 4), "<u4")
    words[:, 0] = HI20_ROUNDED.insert(op.PCADDU12I(T3), distances)
    words[:, 1] = LO12.insert(op.FOR_BITS[bits].ld(T3, T3), distances)
    words[:, 2:] = op.JIRL(T1, T3), NOP
    return words.tobytes()


def plt_code(bits: int, address: int, slots: int, count: int) -> bytes:
    """The header turns the return address in $t1 into the slot's offset, and calls the loader."""
    machine, distance, word = op.FOR_BITS[bits], slots - address, bits // 8
    header = [
        HI20_ROUNDED.insert(op.PCADDU12I(T2), distance),
        machine.sub(T1, T1, T3),
        LO12.insert(machine.ld(T3, T2), distance),
        LO12.insert(machine.addi(T1, T1), -PLT_HEADER_SIZE - 12),
        LO12.insert(machine.addi(T0, T2), distance),
        machine.srli(T1, T1, (PLT_ENTRY_SIZE // word).bit_length() - 1),
        machine.ld(T0, T0, word),
        op.JIRL(ZERO, T3),
    ]
    entries = entries_code(bits, address + PLT_HEADER_SIZE, slots + RESERVED_PLT_SLOTS * word, count)
    return np.array(header, "<u4").tobytes() + entries
