"""Decoding the immediates and kinds of the instructions that form addresses and jump.

The linker uses none of this: a check that shared its mistakes could not find them. Each function serves an
`int` and an `int64` column alike.
"""

from larch_relax.arch.fields import Number, sign_extend
from larch_relax.arch.opcodes import ADDI_D, ADDI_W, BL, JIRL, LD_D, LD_W, ST_D, ST_W, STPTR_D, STPTR_W, B

TEMPORARIES = frozenset(range(12, 21))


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


def is_word_store(word: Number) -> Number:
    return ST_W.matches(word) | ST_D.matches(word) | STPTR_W.matches(word) | STPTR_D.matches(word)


def is_comparison(word: Number) -> Number:
    """`sub.w`, `sub.d` and `xor`, with which compilers test two pointers for equality."""
    return (word >> 16 == 0x11) | (word >> 15 == 0x2B)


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
