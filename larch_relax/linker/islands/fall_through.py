"""Whether execution can run off the end of an input section, into whatever stands behind it."""

from enum import IntEnum

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.align import NOP
from larch_relax.columns import Column, Mask, NDArray, column, is_any, join, rows_of, take
from larch_relax.linker.control_flow import (
    BRANCHES,
    BREAK,
    PAST_THE_OPCODES,
    SYSCALL,
    branch_distance,
    is_jump,
    is_relative_branch,
)
from larch_relax.linker.passes.contents import Contents
from larch_relax.relax.patching import read_words
from larch_relax.tuples import NamedTuple

_ERTN = 0x06483800
_TRAP = 0x38600400
"""`amswap.w $zero, $ra, $zero`, which faults, and which compilers write for __builtin_trap."""
_SHORT_PADDING = 64
_CHUNK = 1 << 16
"""In words. It fits the processor's cache."""


class Ending(IntEnum):
    STOPS = 0
    """A jump, a return, or something that cannot be executed."""
    MAY_FALL = 1
    """A call or a trap, which a compiler leaves last only if it does not come back; or a marked end."""
    FALLS = 2


class Entries(NamedTuple):
    """For each section, where execution could enter it."""

    last: Column
    """The highest offset, or -1."""
    has_end_marker: Mask
    """Whether its end's address is taken. That is nearly always to measure it, as exception tables do."""


class Endings:
    """Of sections of code, in the order of the output."""

    def __init__(self, contents: Contents, members: Column, entries: Entries, has_prefix: Mask) -> None:
        """`has_prefix` marks the members that do not directly follow the one before them in the list."""
        self._contents, self._members = contents, members
        start, size = contents.start[members], contents.size[members]
        self._padding = _without_last_nops(contents, start, size)
        """The offset of the NOPs at the end."""
        own = _classify(read_words(contents.data, start + np.maximum(self._padding - 4, 0)))
        own[size % 4 != 0] = Ending.STOPS
        is_blank, last_entry, is_marked = self._padding == 0, *take(entries, members)
        own[is_marked] = np.maximum(own[is_marked], Ending.MAY_FALL)
        own[(last_entry >= self._padding) | is_blank] = Ending.FALLS
        # What holds only NOPs, or nothing, is executed only if the code before it runs on.
        inherits = is_blank & (last_entry < 0) & ~has_prefix & ~is_marked
        self._deciding = np.maximum.accumulate(np.arange(len(members)) * ~inherits)
        self.kind = own[self._deciding]
        """As far as relocations and symbols tell."""
        self._searched: dict[int, bool] = {}

    def is_bypassed(self, number: int) -> bool:
        """Whether a branch with no relocation leads past the last instruction. This reads the section."""
        number = int(self._deciding[number])
        if number not in self._searched:
            contents, section = self._contents, self._members[number]
            words = _words(contents, int(contents.start[section]), int(contents.size[section]))
            self._searched[number] = _branches_to(words, int(self._padding[number]))
        return self._searched[number]


def _classify(last: Column) -> Column:
    stops = is_jump(last) | is_any(last, 0, _ERTN) | (last >= PAST_THE_OPCODES)
    calls = op.BL.matches(last) | op.JIRL.matches(last)
    traps = BREAK.matches(last) | SYSCALL.matches(last) | (last == _TRAP)
    return np.select([stops, calls | traps], [Ending.STOPS, Ending.MAY_FALL], Ending.FALLS)


def _words(contents: Contents, start: int, size: int) -> NDArray[np.uint32]:
    return contents.data[start : start + (size & ~3)].view("<u4")


def _without_last_nops(contents: Contents, start: Column, size: Column) -> Column:
    size, rows = size.copy(), np.flatnonzero((size > 0) & (size % 4 == 0))
    for _ in range(_SHORT_PADDING):
        rows = rows[read_words(contents.data, start[rows] + size[rows] - 4) == NOP]
        size[rows] -= 4
        rows = rows[size[rows] > 0]
    for row, first, length in rows_of(rows, start[rows], size[rows]):
        is_code = _words(contents, first, length) != NOP
        size[row] = length - 4 * int(is_code[::-1].argmax()) if is_code.any() else 0
    return size


def _branches_to(words: NDArray[np.uint32], padding: int) -> bool:
    """Whether one leads into the padding, or to the end."""
    chunks = range(0, len(words), _CHUNK)
    at = join(first + np.flatnonzero(BRANCHES.matches(words[first : first + _CHUNK])) for first in chunks)
    branches = column(words[at])
    landings = 4 * at + branch_distance(branches)
    return bool((is_relative_branch(branches) & (landings >= padding) & (landings <= 4 * len(words))).any())
