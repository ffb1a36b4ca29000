"""References that lead nowhere, or to the wrong kind of symbol."""

import os
import re

import numpy as np

from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, number_distinct, split_by, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.resolve.linkage import Linkage
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.symbols import display_name
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.references import References, kinds_of
from larch_relax.linker.select.relocs import Relocs, diagnose
from larch_relax.relax.types import IS_DIFFERENCE, WIDTH_OF_FIELD

MAX_USES_SHOWN = 4
MAX_HINTS = 20


def mismatched_references(program: Program, linkage: Linkage, references: References) -> list[Diagnostic]:
    kinds = kinds_of(references.relocs, references.thread_local)
    rows = np.flatnonzero((kinds >= Target.TP) | references.thread_local)
    relocs, kinds, thread_local = take(references.relocs, rows), kinds[rows], references.thread_local[rows]
    wants_tls = (kinds == Target.TP) | (kinds >= Target.IE)
    is_known = (relocs.target != Made.UNDEFINED) | linkage.imported[program.symbols.rows(relocs.symbol)]
    has_slot = (kinds >= Target.GOT) & (WIDTH_OF_FIELD[relocs.type] > 0)
    faults = {
        "needs a thread-local symbol, and that is not one": wants_tls & ~thread_local & is_known,
        "cannot refer to a thread-local symbol": ~wants_tls & thread_local & ~IS_DIFFERENCE[relocs.type],
        "cannot have an addend, since a GOT slot holds a whole symbol": has_slot & (relocs.addend != 0),
    }
    found = (diagnose(program, relocs, np.flatnonzero(faulty), cause) for cause, faulty in faults.items())
    return [diagnostic for diagnostics in found for diagnostic in diagnostics]


def dangling_references(program: Program, relocs: Relocs, gone: Mask) -> list[Diagnostic]:
    sections = program.sections

    def explain(row: int) -> str:
        return f"refers to {sections.place(relocs.target[row])}, which is discarded"

    # An exception table may outlive the copy of an inline function that it was made for.
    may_dangle = sections.named_like(b".gcc_except_table", b".eh_frame", b"__patchable_function_entries")
    rows = np.flatnonzero(gone.take(relocs.target) & (relocs.target >= 0))
    return diagnose(program, relocs, rows[~may_dangle[relocs.section[rows]]], explain)


def missing_roots(program: Program) -> list[Diagnostic]:
    return [
        Diagnostic("--require-defined", f"undefined symbol {display_name(name)}")
        for name in map(os.fsencode, program.options.required)
        if not program.symbols.is_defined(name)
    ]


def undefined_symbols(program: Program, linkage: Linkage, relocs: Relocs) -> list[Diagnostic]:
    symbols, options = program.symbols, program.options
    rows = np.flatnonzero(relocs.target == Made.UNDEFINED)
    if not len(rows):
        return []
    ids = relocs.symbol[rows]
    missing = symbols.required[ids] & ~linkage.imported[ids]
    if options.shared if options.allow_undefined is None else options.allow_undefined:
        # The loader can find neither a hidden symbol, nor a version of an unknown library.
        is_versioned = np.array([b"@" in symbols.names[symbol] for symbol in ids.tolist()])
        missing &= (symbols.visibility[ids] != elf.STV_DEFAULT) | is_versioned
    firsts, numbers = number_distinct(ids[missing])
    uses = split_by(numbers, rows[missing], len(firsts))
    return [_undefined(program, relocs, own, with_hint=count < MAX_HINTS) for count, own in enumerate(uses)]


def _undefined(program: Program, relocs: Relocs, uses: Column, *, with_hint: bool) -> Diagnostic:
    symbol = relocs.symbol[uses[0]]
    one_a_section = uses[np.diff(relocs.section[uses], prepend=-1) != 0]
    shown = one_a_section[:MAX_USES_SHOWN].tolist()
    first, *others = (program.sections.place(relocs.section[row], int(relocs.offset[row])) for row in shown)
    details = [f"  also used in {place}" for place in others]
    if len(one_a_section) > MAX_USES_SHOWN:
        details.append(f"  and in {len(one_a_section) - MAX_USES_SHOWN} more sections")
    details += _hints(program, symbol) if with_hint else []
    severity = "warning" if program.options.warn_unresolved else "error"
    return Diagnostic(
        first, f"undefined symbol {display_name(program.symbols.names[symbol])}", tuple(details), severity
    )


def _hints(program: Program, symbol: int) -> list[str]:
    symbols, name = program.symbols, program.symbols.names[symbol]
    for library in program.inputs.libraries:
        if name in library.exports and symbols.visibility[symbol] != elf.STV_DEFAULT:
            return [f"  it is not of default visibility, so the definition in {library.label} cannot serve"]
    mangled = re.match(rb"_Z(\d{1,4})(.*)", name)
    in_c, in_cxx = mangled and mangled[2][: int(mangled[1])], b"_Z%d%s" % (len(name), name)
    twins = (other for other in symbols.names if other == in_c or other.startswith(in_cxx))
    return [
        f'  {display_name(twin)} is defined; is an extern "C" missing?'
        for twin in twins
        if symbols.is_defined(twin)
    ][:1]
