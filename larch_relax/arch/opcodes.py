"""The few instructions that relaxation reads and writes. A test holds them against the full table."""

from larch_relax.arch.fields import Number
from larch_relax.tuples import NamedTuple

ZERO, RA, TP, A0 = 0, 1, 2, 4
T0, T1, T2, T3 = 12, 13, 14, 15


class Opcode(NamedTuple):
    """The top `width` bits of the instruction are those of `bits`."""

    bits: int
    width: int

    def matches(self, word: Number) -> Number:
        return word >> (32 - self.width) == self.bits >> (32 - self.width)

    def __call__(self, rd: Number = 0, rj: Number = 0, third: Number = 0) -> Number:
        """`third` is rk or an immediate."""
        return self.bits | third << 10 | rj << 5 | rd


def rd(word: Number) -> Number:
    return word & 31


def rj(word: Number) -> Number:
    return word >> 5 & 31


def rk(word: Number) -> Number:
    return word >> 10 & 31


def with_rj(word: Number, register: int) -> Number:
    return word & ~(31 << 5) | register << 5


ADD_W, ADD_D = Opcode(0x00100000, 17), Opcode(0x00108000, 17)
SUB_W, SUB_D = Opcode(0x00110000, 17), Opcode(0x00118000, 17)
SRLI_W, SRLI_D = Opcode(0x00448000, 17), Opcode(0x00450000, 16)
ADDI_W, ADDI_D = Opcode(0x02800000, 10), Opcode(0x02C00000, 10)
LU52I_D, ORI = Opcode(0x03000000, 10), Opcode(0x03800000, 10)
LU12I_W, LU32I_D = Opcode(0x14000000, 7), Opcode(0x16000000, 7)
PCADDI, PCALAU12I = Opcode(0x18000000, 7), Opcode(0x1A000000, 7)
PCADDU12I, PCADDU18I = Opcode(0x1C000000, 7), Opcode(0x1E000000, 7)
LDPTR_W, STPTR_W = Opcode(0x24000000, 8), Opcode(0x25000000, 8)
LDPTR_D, STPTR_D = Opcode(0x26000000, 8), Opcode(0x27000000, 8)
LD_W, LD_D = Opcode(0x28800000, 10), Opcode(0x28C00000, 10)
ST_W, ST_D = Opcode(0x29800000, 10), Opcode(0x29C00000, 10)
JIRL, B, BL = Opcode(0x4C000000, 6), Opcode(0x50000000, 6), Opcode(0x54000000, 6)

SCALAR_ACCESSES = Opcode(0x28000000, 6)
"""ld.*, st.*, preld, fld.* and fst.*."""
VECTOR_ACCESSES = Opcode(0x2C000000, 8)
"""vld, vst, xvld and xvst."""


class WordOpcodes(NamedTuple):
    """The instructions that work on a whole register."""

    add: Opcode
    addi: Opcode
    sub: Opcode
    srli: Opcode
    ld: Opcode


FOR_BITS = {
    32: WordOpcodes(ADD_W, ADDI_W, SUB_W, SRLI_W, LD_W),
    64: WordOpcodes(ADD_D, ADDI_D, SUB_D, SRLI_D, LD_D),
}
