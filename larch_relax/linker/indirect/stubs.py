"""Stand-ins for symbols that code cannot reach directly: PLT entries, IFUNC stubs and copies of variables."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, distinct, join, mask_of, number_distinct, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.indirect.copies import Copies, plan_copies
from larch_relax.linker.indirect.independence import loader_may_write, pointer_type, rebuild_advice
from larch_relax.linker.indirect.plt import PLT_ENTRY_SIZE, PLT_HEADER_SIZE
from larch_relax.linker.resolve.linkage import Linkage
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.references import References, kinds_of
from larch_relax.linker.select.relocs import Relocs
from larch_relax.relax.types import IS_DIFFERENCE, JIRL_LO12


class Stubs(NamedTuple):
    relocs: Relocs
    """Each now leads to its stand-in."""
    preemptible: Mask
    """For each row: whether only the loader knows its target."""
    plt: Column
    """The symbol of each PLT entry."""
    resolvers: Relocs
    """One row that names each IFUNC."""
    copies: Copies
    stand_in: Column
    stand_in_offset: Column
    """For each symbol, the section and offset that is now its address, if that has changed."""
    diagnostics: list[Diagnostic]


class _Uses(NamedTuple):
    """The references to symbols that are preemptible or IFUNCs."""

    rows: Column
    symbol: Column
    is_call: Mask
    is_direct: Mask
    """The code or data needs the address at link time."""
    is_preemptible: Mask
    is_indirect: Mask


def plan_stubs(program: Program, linkage: Linkage, references: References) -> Stubs:
    symbols, options, uses = program.symbols, program.options, _uses(program, linkage, references)
    # A program may pin an imported symbol's address: to a copy of a variable, or to a function's PLT entry.
    pinned = mask_of(len(symbols), uses.symbol[uses.is_direct & uses.is_preemptible]) & (not options.shared)
    is_function = symbols.type == elf.STT_FUNC
    copies = plan_copies(program, linkage, pinned & ~is_function & options.copy_relocations)
    is_copied, is_called = copies.section[uses.symbol] != 0, uses.is_call & uses.is_preemptible
    plt = distinct(join([uses.symbol[is_called & ~is_copied], np.flatnonzero(pinned & is_function)]))
    stand_in, offset = np.where(pinned & is_function, Made.PLT, copies.section), copies.offset.copy()
    offset[plt] = PLT_HEADER_SIZE + PLT_ENTRY_SIZE * np.arange(len(plt))

    relocs = references.relocs
    target, value = relocs.target.copy(), relocs.value.copy()
    is_moved = uses.is_preemptible & (
        uses.is_call | is_copied | uses.is_direct & (stand_in[uses.symbol] != 0)
    )
    moved = take(uses, is_moved)
    target[moved.rows] = np.where(is_copied[is_moved], stand_in[moved.symbol], Made.PLT)
    value[moved.rows] = offset[moved.symbol]

    # An IFUNC's stub is its address everywhere, so that pointers to it compare equal.
    indirect = take(uses, uses.is_indirect)
    firsts, numbers = number_distinct(relocs.symbol[indirect.rows])
    target[indirect.rows], value[indirect.rows] = Made.IPLT, PLT_ENTRY_SIZE * numbers
    stand_in[indirect.symbol], offset[indirect.symbol] = Made.IPLT, PLT_ENTRY_SIZE * numbers

    left = take(uses, uses.is_preemptible & ~is_moved)
    return Stubs(
        relocs=relocs._replace(target=target, value=value),
        preemptible=mask_of(len(target), left.rows),
        plt=plt,
        resolvers=take(relocs, indirect.rows[firsts]),
        copies=copies,
        stand_in=stand_in,
        stand_in_offset=offset,
        diagnostics=_unreachable(program, relocs, left.rows[left.is_direct]),
    )


def _uses(program: Program, linkage: Linkage, references: References) -> _Uses:
    every, ids = references.relocs, program.symbols.rows(references.relocs.symbol)
    rows = np.flatnonzero(linkage.preemptible.take(ids) | (every.symbol_type == elf.STT_GNU_IFUNC))
    relocs, ids = take(every, rows), ids[rows]
    kinds = kinds_of(relocs, references.thread_local[rows])
    is_old_call = (relocs.type == r.PCALA_HI20.number) & (
        every.type.take(rows + 1, mode="clip") == JIRL_LO12.number
    )
    is_call = (kinds == Target.CALL) | is_old_call
    is_pointer = (relocs.type == pointer_type(program).number) & loader_may_write(program)[relocs.section]
    is_direct = (kinds == Target.SYMBOL) & ~is_call & ~is_pointer

    # Distances and unwind data describe this copy of the code, whichever copy is called.
    is_defined, in_frames = (
        relocs.target != Made.UNDEFINED,
        program.sections.is_frame[relocs.section],
    )
    describes = is_defined & (IS_DIFFERENCE[relocs.type] | in_frames & ~is_pointer)
    is_preemptible = linkage.preemptible[ids] & ~describes
    if not program.options.shared:
        # In a program, a weak symbol that no library defines is 0 wherever the loader cannot help.
        is_preemptible &= ~is_direct | linkage.imported[ids]
    is_indirect = is_defined & ~linkage.preemptible[ids] & ~describes
    return _Uses(rows, ids, is_call, is_direct | (kinds == Target.TP), is_preemptible, is_indirect)


def _unreachable(program: Program, relocs: Relocs, rows: Column) -> list[Diagnostic]:
    if program.options.shared:
        cause = "cannot be used in a shared library, since the symbol may be defined elsewhere at run time"
    else:
        cause = "cannot reach a symbol of a shared library that the program cannot copy"
    return rebuild_advice(program, relocs, rows, cause)
