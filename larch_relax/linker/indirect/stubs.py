"""Stand-ins for symbols that code cannot reach directly: PLT entries, IFUNC stubs and copies of variables."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import HI20_ROUNDED, LO12, Number
from larch_relax.arch.opcodes import T0, T1, T2, T3, ZERO
from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, column, distinct, mask_of, number_distinct, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, error
from larch_relax.linker.resolve.linkage import Linkage
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import MAX_SECTION_SIZE
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.references import References, kinds_of
from larch_relax.linker.select.relocs import Relocs, diagnose
from larch_relax.relax.types import IS_DIFFERENCE, JIRL_LO12

PLT_HEADER_SIZE, PLT_ENTRY_SIZE = 32, 16
RESERVED_PLT_SLOTS = 2
MAX_COPY_ALIGNMENT = 1 << 16


class Stubs(NamedTuple):
    relocs: Relocs
    """Each now leads to its stand-in."""
    preemptible: Mask
    """For each row: whether only the loader knows its target."""
    plt: Column
    """The symbol of each PLT entry."""
    resolvers: Relocs
    """One row that names each IFUNC."""
    copies: Column
    """The symbols that have a copy relocation."""
    stand_in: Column
    stand_in_offset: Column
    """For each symbol, the section and offset that is now its address, if it has changed."""
    copy_extents: dict[Made, tuple[int, int]]
    diagnostics: list[Diagnostic]


def pointer_type(program: Program) -> r.Reloc:
    return r.ABS_64 if program.sections.layouts.bits == 64 else r.ABS_32


def loader_may_write(program: Program) -> Mask:
    return (
        program.sections.flagged(elf.SHF_WRITE)
        | program.options.text_relocations
        | program.options.writable_text
    )


def plan_stubs(program: Program, linkage: Linkage, references: References) -> Stubs:
    symbols, options, relocs = program.symbols, program.options, references.relocs
    ids, kinds = symbols.rows(relocs.symbol), kinds_of(relocs, references.thread_local)
    is_call = kinds == Target.CALL
    is_call[:-1] |= (relocs.type[:-1] == r.PCALA_HI20.number) & (relocs.type[1:] == JIRL_LO12.number)
    is_pointer = (relocs.type == pointer_type(program).number) & loader_may_write(program)[relocs.section]
    is_direct = (kinds == Target.SYMBOL) & ~is_call & ~is_pointer
    # Distances and unwind data describe this copy of the code, whichever copy is called.
    describes = IS_DIFFERENCE[relocs.type] | (
        program.sections.named(b".eh_frame")[relocs.section] & ~is_pointer
    )
    preemptible = linkage.preemptible[ids] & ~(describes & (relocs.target != Made.UNDEFINED))
    if not options.shared:
        # In a program, a weak symbol that no library defines is 0 wherever the loader cannot help.
        preemptible &= ~is_direct | linkage.imported[ids]

    pinned = mask_of(len(symbols), ids[is_direct & preemptible]) & (not options.shared)
    is_function = symbols.type == elf.STT_FUNC
    stand_in, offset = np.zeros((2, len(symbols)), np.int64)
    copies, extents = _plan_copies(
        program, linkage, pinned & ~is_function & options.copy_relocations, stand_in, offset
    )
    is_copied = stand_in != 0
    plt = distinct(
        np.concatenate([ids[is_call & preemptible & ~is_copied[ids]], np.flatnonzero(pinned & is_function)])
    )
    offset[plt] = PLT_HEADER_SIZE + PLT_ENTRY_SIZE * np.arange(len(plt))
    stand_in[pinned & is_function] = Made.PLT

    target, value = relocs.target.copy(), relocs.value.copy()
    moved = np.flatnonzero(preemptible & (is_call | is_copied[ids] | (is_direct & (stand_in[ids] != 0))))
    target[moved] = np.where(is_copied[ids[moved]], stand_in[ids[moved]], Made.PLT)
    value[moved] = offset[ids[moved]]
    preemptible[moved] = False

    # The stub is the function's address everywhere, so that pointers to it compare equal.
    indirect = np.flatnonzero(
        (relocs.symbol_type == elf.STT_GNU_IFUNC)
        & ~linkage.preemptible[ids]
        & ~describes
        & (target != Made.UNDEFINED)
    )
    firsts, numbers = number_distinct(relocs.symbol[indirect])
    target[indirect], value[indirect] = Made.IPLT, PLT_ENTRY_SIZE * numbers
    named = indirect[ids[indirect] != symbols.local]
    stand_in[ids[named]], offset[ids[named]] = Made.IPLT, value[named]

    diagnostics = _unreachable(
        program, relocs, np.flatnonzero(preemptible & (is_direct | (kinds == Target.TP)))
    )
    retargeted = relocs._replace(target=target, value=value)
    return Stubs(
        relocs=retargeted,
        preemptible=preemptible,
        plt=plt,
        resolvers=take(relocs, indirect[firsts]),
        copies=copies,
        stand_in=stand_in,
        stand_in_offset=offset,
        copy_extents=extents,
        diagnostics=diagnostics,
    )


def _plan_copies(
    program: Program, linkage: Linkage, wanted: Mask, stand_in: Column, offset: Column
) -> tuple[Column, dict[Made, tuple[int, int]]]:
    """Fills in `stand_in` and `offset`, for the library's other names of each variable too."""
    extents = {Made.COPIED_VARIABLES: (0, 1), Made.COPIED_CONSTANTS: (0, 1)}
    copies, places = [], {}
    for symbol in np.flatnonzero(wanted).tolist():
        library, index = program.inputs.libraries[linkage.library[symbol]], linkage.library_symbol[symbol]
        address, size, section = (
            int(member[index])
            for member in (library.symbols.value, library.symbols.size, library.symbols.section)
        )
        if (linkage.library[symbol], address) in places or section <= 0 or not 0 < size <= MAX_SECTION_SIZE:
            continue
        if library.symbols.other[index] & 3 == elf.STV_PROTECTED:
            continue
        is_constant = (
            not library.file.sections.flags[section] & elf.SHF_WRITE
            or library.file.section_names[section] == b".data.rel.ro"
        )
        home = Made.COPIED_CONSTANTS if is_constant else Made.COPIED_VARIABLES
        limits = address | max(int(library.file.sections.align[section]), 1) | MAX_COPY_ALIGNMENT
        used, align = extents[home][0], limits & -limits
        places[linkage.library[symbol], address] = home, used + -used % align
        extents[home] = used + -used % align + size, max(extents[home][1], align)
        copies.append(symbol)
    for symbol in (
        np.flatnonzero(linkage.imported & (program.symbols.type != elf.STT_TLS)).tolist() if copies else ()
    ):
        address = program.inputs.libraries[linkage.library[symbol]].symbols.value[
            linkage.library_symbol[symbol]
        ]
        stand_in[symbol], offset[symbol] = places.get((linkage.library[symbol], address), (0, 0))
    return column(copies), extents


def _unreachable(program: Program, relocs: Relocs, rows: Column) -> list[Diagnostic]:
    if program.options.shared:
        cause = "cannot be used in a shared library, since the symbol may be defined elsewhere at run time"
    else:
        cause = "cannot reach a symbol of a shared library that the program cannot copy"
    return rebuild_advice(program, relocs, rows, cause)


def rebuild_advice(program: Program, relocs: Relocs, rows: Column, cause: str) -> list[Diagnostic]:
    """One for each symbol of each object."""
    rows = np.sort(rows[number_distinct(relocs.entry[rows])[0]])
    flag = "-fPIE" if program.options.pie else "-fPIC"
    return diagnose(
        program,
        relocs,
        rows,
        lambda row: f"{cause}; rebuild {program.sections.file_label(relocs.section[row])} with {flag}",
    )


def _load_from(distance: Number, load: op.Opcode) -> tuple[Number, Number]:
    return HI20_ROUNDED.insert(op.PCADDU12I(T3), distance), LO12.insert(load(T3, T3), distance)


def entries_code(bits: int, address: int, first_slot: int, count: int) -> bytes:
    """pcaddu12i $t3; ld $t3; jirl $t1, $t3; nop"""
    distances = first_slot - address + (bits // 8 - PLT_ENTRY_SIZE) * np.arange(count)
    if bits == 64 and not r.ROUNDED_32.holds(distances).all():
        raise error(".plt", "the PLT is more than 2 GiB from its slots in .got.plt")
    words = np.empty((count, 4), "<u4")
    words[:, 0], words[:, 1] = _load_from(distances, op.FOR_BITS[bits].ld)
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
