"""Decoding the few instructions that form addresses and jump.

These are stated apart from the assembler's table and the linker's rules on purpose: a check that shared
their mistakes could not find them. Each function serves an `int` and an `int64` column alike.
"""

from typing import NamedTuple

from larch_relax.arch.fields import Number, sign_extend

ZERO, RA, TP, A0 = 0, 1, 2, 4
TEMPORARIES = frozenset(range(12, 21))


class Opcode(NamedTuple):
    bits: int
    width: int

    def matches(self, word: Number) -> Number:
        return (word ^ self.bits) >> (32 - self.width) == 0


ADD_W, ADD_D = Opcode(0x00100000, 17), Opcode(0x00108000, 17)
ADDI_W, ADDI_D = Opcode(0x02800000, 10), Opcode(0x02C00000, 10)
LU52I_D, ORI = Opcode(0x03000000, 10), Opcode(0x03800000, 10)
LU12I_W, LU32I_D = Opcode(0x14000000, 7), Opcode(0x16000000, 7)
PCADDI, PCALAU12I = Opcode(0x18000000, 7), Opcode(0x1A000000, 7)
PCADDU12I, PCADDU18I = Opcode(0x1C000000, 7), Opcode(0x1E000000, 7)
LD_W, LD_D = Opcode(0x28800000, 10), Opcode(0x28C00000, 10)
ST_W, ST_D = Opcode(0x29800000, 10), Opcode(0x29C00000, 10)
LDPTR_W, STPTR_W = Opcode(0x24000000, 8), Opcode(0x25000000, 8)
LDPTR_D, STPTR_D = Opcode(0x26000000, 8), Opcode(0x27000000, 8)
JIRL, B, BL = Opcode(0x4C000000, 6), Opcode(0x50000000, 6), Opcode(0x54000000, 6)


def rd(word: Number) -> Number:
    return word & 31


def rj(word: Number) -> Number:
    return word >> 5 & 31


def rk(word: Number) -> Number:
    return word >> 10 & 31


def si12(word: Number) -> Number:
    return sign_extend(word >> 10, 12)


def si20(word: Number) -> Number:
    return sign_extend(word >> 5, 20)


def offs14(word: Number) -> Number:
    return sign_extend(word >> 10, 14) << 2


def offs16(word: Number) -> Number:
    return sign_extend(word >> 10, 16) << 2


def is_addi(word: Number) -> Number:
    return ADDI_W.matches(word) | ADDI_D.matches(word)


def is_branch_or_jump(word: Number) -> Number:
    return word >> 30 == 1


def is_jump(word: Number) -> Number:
    return JIRL.matches(word) | B.matches(word) | BL.matches(word)


def is_word_load(word: Number) -> Number:
    return LD_W.matches(word) | LD_D.matches(word)


def is_memory_access(word: Number) -> Number:
    """Integer, floating-point and vector loads and stores, and `preld`, with a 12-bit offset."""
    return word >> 27 == 0b00101


def branch_offset_bits(word: Number) -> Number:
    """16, 21 or 26 for a branch that is relative to its own address, else 0."""
    major = word >> 26
    tests_one_register = (major >= 0x10) & (major <= 0x12)
    compares_two_registers = (major >= 0x16) & (major <= 0x1B)
    return 21 * tests_one_register + 16 * compares_two_registers + 26 * (B.matches(word) | BL.matches(word))


def branch_distance(word: Number) -> Number:
    bits = branch_offset_bits(word)
    both_fields = (word >> 10 & 0xFFFF) | (word & 0x3FF) << 16
    return sign_extend(both_fields, bits + (bits == 0)) << 2


def is_same_branch(word: int, other: int) -> bool:
    """But for the distance."""
    bits = branch_offset_bits(word)
    distance_field = 0xFFFF << 10 | (1 << max(bits - 16, 0)) - 1
    return bool(bits and (word ^ other) & ~distance_field == 0)
