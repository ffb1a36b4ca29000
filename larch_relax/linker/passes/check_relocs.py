"""References to undefined symbols, to discarded sections, and to the wrong kind of symbol."""

import re

import numpy as np

from larch_relax.arch.relocations import GOT_TARGETS, TLS_TARGETS, Target
from larch_relax.columns import (
    Column,
    Mask,
    flatnonzero,
    is_any,
    mask_of,
    number_distinct,
    split_by,
    steps_from,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.live_relocs import References
from larch_relax.linker.relocs import Relocs, diagnose
from larch_relax.linker.script.names import assignments_in, data_in, names_in
from larch_relax.linker.script.syntax import Assignment, Data, Script
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import IS_DIFFERENCE, WIDTH_OF_FIELD

MAX_USES_SHOWN = 4
MAX_HINTS = 20


def check_symbol_kinds(
    sections: InputSections, symbols: GlobalSymbols, imported: Mask, references: References
) -> list[Diagnostic]:
    kinds = references.target_kinds(references.relocs.type)
    rows = flatnonzero(~is_any(kinds, Target.SYMBOL, Target.CALL) | references.thread_local)
    relocs, kinds, thread_local = take(references.relocs, rows), kinds[rows], references.thread_local[rows]
    wants_tls, is_known = (
        is_any(kinds, *TLS_TARGETS),
        (relocs.target != UNDEF) | imported[symbols.rows(relocs.symbol)],
    )
    has_slot = is_any(kinds, *GOT_TARGETS) & (WIDTH_OF_FIELD[relocs.type] > 0)
    faults = {
        "needs a thread-local symbol, and that is not one": wants_tls & ~thread_local & is_known,
        "cannot refer to a thread-local symbol": ~wants_tls & thread_local & ~IS_DIFFERENCE[relocs.type],
        "cannot have an addend, since a GOT slot holds a whole symbol": has_slot & (relocs.addend != 0),
    }
    found = (
        diagnose(sections, symbols, relocs, flatnonzero(faulty), cause) for cause, faulty in faults.items()
    )
    return [diagnostic for diagnostics in found for diagnostic in diagnostics]


def check_discarded(sections: InputSections, symbols: GlobalSymbols, relocs: Relocs) -> list[Diagnostic]:
    def explain(row: int) -> str:
        return f"refers to {sections.place(relocs.target[row])}, which is discarded"

    # An exception table may outlive the copy of an inline function that it was made for.
    may_dangle = sections.named_like(b".gcc_except_table", b".eh_frame", b"__patchable_function_entries")
    rows = flatnonzero(sections.dead.take(relocs.target) & (relocs.target >= 0))
    return diagnose(sections, symbols, relocs, rows[~may_dangle[relocs.section[rows]]], explain)


def check_discarded_in_script(
    script: Script, sections: InputSections, symbols: GlobalSymbols, relocs: Relocs
) -> list[Diagnostic]:
    """A discarded symbol reads as 0. That does no harm until it is stored, or a relocation uses its alias."""
    is_lost = sections.dead[symbols.section]
    if not is_lost.any():
        return []
    readers = list[Assignment | Data](data_in(script.statements))
    last = {item.name: item for item in assignments_in(script.statements)}
    aliases = {
        section: last[name]
        for name, section in symbols.script_sections.items()
        if isinstance(value := last[name].value, bytes) and is_lost[symbols.find([value])].any()
    }
    if aliases:
        is_used = mask_of(len(sections), relocs.target)
        readers += (item for section, item in aliases.items() if is_used[section])
    return [
        Diagnostic(item.place, f"{display_name(name)} is in a section that is discarded")
        for item in readers
        for name in names_in(item.value)
        if name in symbols.ids and is_lost[symbols.ids[name]]
    ]


def check_undefined(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    imports: Imports,
    loaded: dict[bytes, SharedFile],
    relocs: Relocs,
) -> list[Diagnostic]:
    rows = flatnonzero(relocs.target == UNDEF)
    if not len(rows):
        return []
    ids = relocs.symbol[rows]
    # The loader can find neither a hidden symbol, nor a version of an unknown library.
    is_versioned = symbols.mask(symbols.versioned)[ids]
    is_hidden = symbols.visibility[ids] != elf.STV_DEFAULT
    is_allowed = options.shared if options.allow_undefined is None else options.allow_undefined
    missing = symbols.required[ids] & (is_hidden | is_versioned | (not is_allowed))
    missing = (missing | is_versioned & ~is_hidden & options.has_loader) & ~imports.imported[ids]
    missing &= ~symbols.mask(symbols.find(options.ignored_undefined))[ids]
    firsts, numbers = number_distinct(ids[missing])
    severity, diagnostics = "warning" if options.warn_unresolved else "error", list[Diagnostic]()
    for uses in split_by(numbers, rows[missing], len(firsts)):
        symbol, (place, *details) = relocs.symbol[uses[0]], _places(sections, relocs, uses)
        details += _hints(symbols, imports, loaded, symbol) if len(diagnostics) < MAX_HINTS else []
        message = f"undefined symbol {display_name(symbols.names[symbol])}"
        diagnostics.append(Diagnostic(place, message, tuple(details), severity))
    return diagnostics


def _places(sections: InputSections, relocs: Relocs, uses: Column) -> list[str]:
    """The first use, and then a line for each of the next few sections."""
    uses = uses[np.argsort(relocs.position[uses], kind="stable")]
    uses = uses[steps_from(-1, relocs.section[uses]) != 0]
    first, *others = (
        sections.place(relocs.section[row], int(relocs.offset[row])) for row in uses[:MAX_USES_SHOWN]
    )
    rest = [f"  and in {len(uses) - MAX_USES_SHOWN} more sections"] if len(uses) > MAX_USES_SHOWN else []
    return [first, *(f"  also used in {place}" for place in others), *rest]


def _hints(
    symbols: GlobalSymbols, imports: Imports, loaded: dict[bytes, SharedFile], symbol: int
) -> list[str]:
    name = symbols.names[symbol]
    for library in imports.libraries:
        if name in library.file.exports and symbols.visibility[symbol] != elf.STV_DEFAULT:
            return [
                f"  it is not of default visibility, so the definition in {library.file.name} cannot serve"
            ]
    for file in loaded.values():
        if file.find(name) is not None:
            return [f"  it is in {file.name}, which only another library needs; add that to the command line"]
    mangled = re.match(rb"_Z(\d{1,4})(.*)", name)
    in_c, in_cxx = mangled and mangled[2][: int(mangled[1])], b"_Z%d%s" % (len(name), name)
    twins = (other for other in symbols.names if other == in_c or other.startswith(in_cxx))
    return [
        f'  {display_name(twin)} is defined; is an extern "C" missing?'
        for twin in twins
        if symbols.is_defined(twin)
    ][:1]
