"""Refusing the relocations that position-independent output cannot hold."""

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Reloc, Target
from larch_relax.columns import Mask, flatnonzero, number_distinct
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.relocs import FinalRelocs, Relocs, TargetStatus, diagnose
from larch_relax.linker.section_ids import UNDEF, Synthetic
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import TARGET, where


def _is_absolute_address(row: Reloc) -> bool:
    """The low 12 bits are left out: they are the same wherever the program is loaded."""
    is_address = row.target not in (Target.TP, Target.PARTNER) and row.field is not fields.LO12
    return row.value is r.absolute and row.field.size > 0 and is_address


_IS_ABSOLUTE_ADDRESS = where(_is_absolute_address)
_IS_PC_RELATIVE = where(lambda row: row.is_pc_relative)
_IS_LOCAL_EXEC = where(lambda row: row.target is Target.TP and row.modifier is not None)


def writable_by_loader(options: Options, sections: InputSections) -> Mask:
    return sections.flagged(elf.SHF_WRITE) | (options.text_relocations or options.writable_text)


def check_pic(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    relocs: FinalRelocs,
    status: TargetStatus,
) -> None:
    absolute, preemptible, unreachable, _ = status
    if options.shared:
        cause = "cannot be used in a shared library, since the symbol may be defined elsewhere at run time"
    else:
        cause = "cannot reach a symbol of a shared library that the program cannot copy"
    faults = {cause: unreachable}
    if options.position_independent:
        output = "a shared library" if options.shared else "a position-independent program"
        is_pointer = relocs.type == r.POINTER[sections.layouts.bits].number
        moves = (relocs.target == Synthetic.GOT) | ~absolute & ~preemptible
        needs_base = _IS_ABSOLUTE_ADDRESS[relocs.type] & moves
        read_only = ~writable_by_loader(options, sections)[relocs.section]
        # Neither a branch to an undefined weak symbol nor a table entry for dead code is ever followed.
        is_unused = (relocs.target == UNDEF) & (TARGET[relocs.type] == Target.CALL)
        is_unused |= sections.flagged(elf.SHF_ALLOC)[relocs.target]
        to_absolute = _IS_PC_RELATIVE[relocs.type] & absolute & ~is_unused
        local_exec = _IS_LOCAL_EXEC[relocs.type] & ~preemptible & options.shared
        faults |= {
            f"needs a fixed address, which {output} does not have": needs_base & ~is_pointer,
            "needs the loader to write to a read-only section (see -z notext)": needs_base
            & is_pointer
            & read_only,
            f"measures the distance to a fixed address, which changes in {output}": to_absolute,
            "uses the local-exec model, which only a program can": local_exec,
        }
    flag = "-fPIE" if options.pie else "-fPIC"
    raise_any(
        found
        for cause, rows in faults.items()
        if rows.any()
        for found in _advise(sections, symbols, relocs, rows, cause, flag)
    )


def _advise(
    sections: InputSections, symbols: GlobalSymbols, relocs: Relocs, faulty: Mask, cause: str, flag: str
) -> list[Diagnostic]:
    """Gives one error for each symbol of each object."""

    def explain(row: int) -> str:
        return f"{cause}; rebuild {sections.file_name(relocs.section[row])} with {flag}"

    rows = flatnonzero(faulty)
    return diagnose(sections, symbols, relocs, np.sort(rows[number_distinct(relocs.entry[rows])[0]]), explain)
