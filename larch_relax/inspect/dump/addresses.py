"""The addresses that linked code forms in several instructions, such as `pcalau12i` and a later `ld.d`.

A register's value is followed only along straight code: not past a jump, a label or a branch's target.
"""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, Mask
from larch_relax.objects import decode
from larch_relax.tuples import NamedTuple

_LONGEST_CHAIN = 5
"""The extreme code model takes four instructions to form an address, and one more to use it."""
_POINTER_ACCESSES = op.Opcode(0x24000000, 6)
_INDEXED_ACCESSES = (0x38000000, 0x38500000)
_STORES = op.Opcode(0x29000000, 8)
_TRAPS = op.Opcode(0x002A0000, 15)
"""break, dbcl and syscall."""
_RETURN_FROM_TRAP = op.Opcode(0x06483800, 32)
_READ_TIME = op.Opcode(0x00006000, 20)
"""These write rj as well as rd."""
_SMALL, _ABSOLUTE, _RELATIVE = 1, 2, 4
"""What a value is made of: 12-bit constants, wider ones, or an instruction's own address. 0 is unknown."""


class Addresses(NamedTuple):
    """`row` forms or uses `value`, and `source` gave it its base. An absolute value may be a mere number."""

    row: Column
    source: Column
    value: Column
    is_relative: Mask


def find_addresses(word: Column, address: Column, is_entry: Mask) -> Addresses:
    """`is_entry` marks the instructions that may be reached other than from the one before."""
    value, kind = _first_values(word, address)
    is_pointer, sets_middle = _POINTER_ACCESSES.matches(word), op.LU32I_D.matches(word)
    is_sum = op.ADD_D.matches(word) | op.ADD_W.matches(word)
    has_index = is_sum | ((word >= _INDEXED_ACCESSES[0]) & (word < _INDEXED_ACCESSES[1]))
    sets_upper = sets_middle | op.LU52I_D.matches(word)
    computes = decode.is_addi(word) | op.ORI.matches(word) | sets_upper | is_sum
    uses = decode.is_memory_access(word) | is_pointer | has_index | op.JIRL.matches(word)

    # The extra row stands for $zero, and the one before it for an unknown value.
    value, kind = np.append(value, [0, 0]), np.append(kind, [0, _SMALL])
    rows, writers = np.flatnonzero(computes | uses), _Writers(word, is_entry)
    base = writers.last(rows, np.where(sets_middle, op.rd(word), op.rj(word))[rows])
    index = writers.last(rows, (op.rk(word) * has_index)[rows])
    found, found_kind = np.zeros((2, len(word)), np.int64)
    for _ in range(_LONGEST_CHAIN):
        ready = (kind[base] > 0) & (kind[index] > 0) & (found_kind[rows] == 0)
        done = rows[ready]
        found[done] = _result(word[done], value[base[ready]], value[index[ready]], has_index[done])
        found_kind[done] = kind[base[ready]] | kind[index[ready]] | sets_upper[done] * _ABSOLUTE
        done = done[computes[done]]
        value[done], kind[done] = found[done], found_kind[done]

    # Part of a longer constant, or an offset from a page, is no address yet.
    is_partial = np.zeros(len(value), bool)
    is_partial[base[sets_upper[rows]]] = True
    for part, other in ((base, index), (index, base)):
        is_partial[part[(kind[other] >= _RELATIVE) & (kind[part] < _RELATIVE)]] = True
    shown = (found_kind[rows] > _SMALL) & ~is_partial[rows]
    return Addresses(rows[shown], base[shown], found[rows[shown]], found_kind[rows[shown]] >= _RELATIVE)


def _first_values(word: Column, address: Column) -> tuple[Column, Column]:
    """Of the instructions that read no register."""
    high = decode.si20(word)
    cases = {
        op.LU12I_W: high << 12,
        op.PCADDI: address + (high << 2),
        op.PCALAU12I: (address & -0x1000) + (high << 12),
        op.PCADDU12I: address + (high << 12),
        op.PCADDU18I: address + (high << 18),
    }
    matches = [opcode.matches(word) for opcode in cases]
    return np.select(matches, list(cases.values())), np.select(matches, [_ABSOLUTE] + [_RELATIVE] * 4)


def _result(word: Column, base: Column, index: Column, has_index: Mask) -> Column:
    low = decode.si12(word)
    cases = [
        (op.ADD_W.matches(word), sign_extend(base + index, 32)),
        (has_index, base + index),
        (op.ADDI_W.matches(word), sign_extend(base + low, 32)),
        (op.ORI.matches(word), base | low & 0xFFF),
        (op.LU32I_D.matches(word), base & 0xFFFFFFFF | decode.si20(word) << 32),
        (op.LU52I_D.matches(word), base & (1 << 52) - 1 | low << 52),
        (op.JIRL.matches(word), base + decode.offs16(word)),
        (_POINTER_ACCESSES.matches(word), base + decode.offs14(word)),
    ]
    result: Column = np.select([matches for matches, _ in cases], [value for _, value in cases], base + low)
    return result


class _Writers:
    """Any instruction counts as writing its rd, but for the common ones that are known not to."""

    def __init__(self, word: Column, is_entry: Mask) -> None:
        self._count = len(word)
        leaves = decode.is_jump(word) | _TRAPS.matches(word) | _RETURN_FROM_TRAP.matches(word)
        self._stretch = np.cumsum(is_entry | np.roll(leaves | _READ_TIME.matches(word), 1))
        is_float_access = decode.is_memory_access(word) & (word >= 0x2B000000)
        only_reads = decode.is_branch_or_jump(word) | _STORES.matches(word) | decode.is_word_store(word)
        rows = np.flatnonzero(~(only_reads | is_float_access))
        self._keys = np.append(-1, np.sort(op.rd(word[rows]) << 40 | rows))

    def last(self, rows: Column, registers: Column) -> Column:
        """The row that wrote each register; the row count if none is sure to, and one more for $zero."""
        keys = self._keys[np.searchsorted(self._keys, registers << 40 | rows) - 1]
        writer = np.where(keys >> 40 == registers, keys & (1 << 40) - 1, rows)
        is_sure = (writer < rows) & (self._stretch[writer] == self._stretch[rows])
        return np.where(registers == op.ZERO, self._count + 1, np.where(is_sure, writer, self._count))
