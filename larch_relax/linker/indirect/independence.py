"""Refusing the relocations that position-independent output cannot hold."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Reloc, Target
from larch_relax.columns import Column, Mask, number_distinct
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.relocs import Relocs, diagnose
from larch_relax.relax.types import TARGET, where


def _is_absolute_address(row: Reloc) -> bool:
    """The low 12 bits are left out: they are the same wherever the program is loaded."""
    names_address = row.target not in (Target.TP, Target.PARTNER) and not row.name.endswith("LO12")
    return row.value is r.absolute and row.field.size > 0 and names_address


_IS_ABSOLUTE_ADDRESS = where(_is_absolute_address)
_IS_PC_RELATIVE = where(lambda row: row.is_pc_relative)
_IS_LOCAL_EXEC = where(lambda row: row.target is Target.TP and row.modifier is not None)


def pointer_type(program: Program) -> Reloc:
    return r.ABS_64 if program.sections.layouts.bits == 64 else r.ABS_32


def loader_may_write(program: Program) -> Mask:
    """For each section."""
    options = program.options
    return program.sections.flagged(elf.SHF_WRITE) | (options.text_relocations or options.writable_text)


def check_independence(
    program: Program, relocs: Relocs, constant: Mask, preemptible: Mask
) -> list[Diagnostic]:
    """Rows that are preemptible have been judged already. Those for a GOT slot must lead to it."""
    options, via_got = program.options, relocs.target == Made.GOT
    if not options.position_independent:
        return []
    output = "a shared library" if options.shared else "a position-independent program"
    is_pointer = relocs.type == pointer_type(program).number
    absolute = _IS_ABSOLUTE_ADDRESS[relocs.type] & (via_got | ~constant & ~preemptible)
    read_only = ~loader_may_write(program)[relocs.section]
    # Neither a branch to an undefined weak symbol nor a table entry for dropped code is ever followed.
    is_unused = (relocs.target == Made.UNDEFINED) & (TARGET[relocs.type] == Target.CALL)
    is_unused |= program.sections.flagged(elf.SHF_ALLOC)[relocs.target]
    to_constant = _IS_PC_RELATIVE[relocs.type] & constant & ~is_unused
    local_exec = _IS_LOCAL_EXEC[relocs.type] & ~preemptible & options.shared
    faults = {
        f"needs a fixed address, which {output} does not have": absolute & ~is_pointer,
        "needs the loader to write to a read-only section (see -z notext)": absolute & is_pointer & read_only,
        f"measures the distance to a fixed address, which changes in {output}": to_constant,
        "uses the local-exec model, which only a program can": local_exec,
    }
    advice = (rebuild_advice(program, relocs, np.flatnonzero(rows), cause) for cause, rows in faults.items())
    return [diagnostic for diagnostics in advice for diagnostic in diagnostics]


def rebuild_advice(program: Program, relocs: Relocs, rows: Column, cause: str) -> list[Diagnostic]:
    """One for each symbol of each object."""
    flag = "-fPIE" if program.options.pie else "-fPIC"

    def explain(row: int) -> str:
        return f"{cause}; rebuild {program.sections.file_label(relocs.section[row])} with {flag}"

    firsts, _ = number_distinct(relocs.entry[rows])
    return diagnose(program, relocs, np.sort(rows[firsts]), explain)
