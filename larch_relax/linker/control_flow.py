"""Where execution enters a program and where an instruction leads, for the passes that move whole functions.

Islands, --icf and --drop-padding must all see the branches that an assembler resolved, with no relocation.
"""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.fields import Number, sign_extend
from larch_relax.columns import Column, Mask, column, join
from larch_relax.linker.options.model import Options
from larch_relax.linker.symbols.table import GlobalSymbols

BREAK, SYSCALL = op.Opcode(0x002A0000, 17), op.Opcode(0x002B0000, 17)
PAST_THE_OPCODES = 0x78000000
"""No instruction is this large a number."""
BRANCHES = op.Opcode(0x40000000, 2)
"""jirl is among them."""
_ON_ONE_REGISTER = op.Opcode(0x40000000, 4)
"""beqz, bnez, bceqz and bcnez."""


def is_relative_branch(word: Number) -> Number:
    """`b` and `bl` too."""
    return BRANCHES.matches(word) ^ op.JIRL.matches(word)


def branch_distance(word: Column) -> Column:
    offset = word >> 10 & 0xFFFF | (word & 0x3FF) << 16
    long, medium, short = (sign_extend(offset, bits) << 2 for bits in (26, 21, 16))
    is_long = op.B.matches(word) | op.BL.matches(word)
    return column(np.select([is_long, _ON_ONE_REGISTER.matches(word)], [long, medium], short))


def is_jump(word: Number) -> Number:
    """`b`, `jr` and `ret`, which never go on to the next instruction."""
    return op.B.matches(word) | op.JIRL.matches(word) & (op.rd(word) == op.ZERO)


def entry_points(options: Options, symbols: GlobalSymbols) -> Column:
    """The global symbols that the loader jumps to."""
    return symbols.find([options.entry_symbol, options.init, options.fini])


def known_outside(options: Options, symbols: GlobalSymbols, exported: Mask) -> Column:
    """The global symbols whose address is seen without a relocation: by the loader, a library or a script."""
    return join([entry_points(options, symbols), np.flatnonzero(exported | symbols.is_root)])
