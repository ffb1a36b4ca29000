"""The relocations that act on loaded sections, checked and with their marks and partners found."""

import os
from typing import NamedTuple

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Bytes, Column, Mask, find_sorted, mask_of, number_distinct, split_by, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.resolve.linkage import Linkage
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.symbols import display_name
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.relocs import Relocs, diagnose, fold_places
from larch_relax.linker.select.selection import Selection, gone_sections
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_DIFFERENCE, IS_MARKER, JIRL_LO12, TARGET, is_one_of, tabulate, where

MAX_USES_SHOWN = 4
_IS_PCADD_HIGH = where(lambda row: row.name.endswith("PCADD_HI20"))
_KIND = tabulate(
    lambda row: r.BY_NUMBER[row.number - 1].target if row.target is Target.PARTNER else row.target
).astype(np.uint8)


class References(NamedTuple):
    relocs: Relocs
    position: Column
    marked: Mask
    thread_local: Mask
    lows: Column
    highs: Column
    """The rows of each PCADD_LO12, and of its HI20. The LO12 has been given the HI20's symbol."""
    labels: Column
    """The symbol that each of those LO12 had."""


def kinds_of(relocs: Relocs, thread_local: Mask) -> Bytes:
    """Each row's Target. The GOT types serve general-dynamic sequences too, and a LO12 follows its HI20."""
    kinds = _KIND[relocs.type]
    kinds[(kinds == Target.GOT) & thread_local] = Target.GD
    return kinds


def gather_references(program: Program, selection: Selection) -> References:
    sections, stage, every = program.sections, selection.stage, selection.relocs
    relocs = take(every, selection.live_relocs & ~IS_MARKER[every.type])
    fold_places(relocs, sections.named(b".eh_frame"))
    position = stage.start[relocs.section] + relocs.offset
    marks = np.flatnonzero(every.type == r.RELAX.number)
    marked = mask_of(len(stage.data), stage.start[every.section[marks]] + every.offset[marks])[position]
    shared = np.flatnonzero(position[1:] == position[:-1])
    marked[shared] = marked[shared + 1] = False
    marked &= sections.flagged(elf.SHF_EXECINSTR)[relocs.section] & (relocs.offset & 3 == 0)

    page_offsets = np.flatnonzero(relocs.type == r.PCALA_LO12.number)
    relocs.type[page_offsets[op.JIRL.matches(read_words(stage.data, position[page_offsets]))]] = (
        JIRL_LO12.number
    )
    lows, highs = _find_partners(program, selection, relocs, position)
    labels = relocs.symbol[lows]
    for member in (
        relocs.addend,
        relocs.entry,
        relocs.symbol,
        relocs.symbol_type,
        relocs.target,
        relocs.value,
    ):
        member[lows] = member[highs]
    relocs.type[lows] = relocs.type[highs] + 1
    thread_local = (relocs.symbol_type == elf.STT_TLS) | sections.flagged(elf.SHF_TLS)[relocs.target]
    return References(relocs, position, marked, thread_local, lows, highs, labels)


def _find_partners(
    program: Program, selection: Selection, relocs: Relocs, position: Column
) -> tuple[Column, Column]:
    lows = np.flatnonzero(TARGET[relocs.type] == Target.PARTNER)
    if not len(lows):
        return lows, lows
    candidates = np.flatnonzero(_IS_PCADD_HIGH[relocs.type])
    found = find_sorted(
        position[candidates], selection.stage.positions(relocs.target[lows], relocs.value[lows])
    )
    raise_any(
        diagnose(
            program, relocs, lows[found < 0], lambda _: "must name the label of a PCADD_HI20 instruction"
        )
    )
    return lows, candidates[found]


def check_references(
    program: Program, linkage: Linkage, selection: Selection, references: References
) -> list[Diagnostic]:
    relocs = references.relocs
    kinds = kinds_of(relocs, references.thread_local)
    wants_tls = (kinds == Target.TP) | (kinds >= Target.IE)
    is_known = (relocs.target != Made.UNDEFINED) | linkage.imported[program.symbols.rows(relocs.symbol)]
    is_difference = IS_DIFFERENCE[relocs.type]
    has_slot = (kinds >= Target.GOT) & ~is_one_of(relocs.type, r.TLS_DESC_LD, r.TLS_DESC_CALL)
    faults = {
        "needs a thread-local symbol, and that is not one": wants_tls & ~references.thread_local & is_known,
        "cannot refer to a thread-local symbol": ~wants_tls & references.thread_local & ~is_difference,
        "cannot have an addend, since a GOT slot holds a whole symbol": has_slot & (relocs.addend != 0),
    }
    diagnostics = undefined_symbols(program, linkage, relocs)
    for cause, faulty in faults.items():
        diagnostics += diagnose(program, relocs, np.flatnonzero(faulty), lambda _, cause=cause: cause)  # type: ignore[misc]
    return diagnostics + dangling_references(program, relocs, gone_sections(program, selection.live))


def dangling_references(program: Program, relocs: Relocs, gone: Mask) -> list[Diagnostic]:
    sections = program.sections
    # An exception table may outlive the copy of an inline function that it was made for.
    may_dangle = sections.named_like(b".gcc_except_table", b".eh_frame", b"__patchable_function_entries")
    rows = np.flatnonzero(gone[relocs.target] & (relocs.target >= 0))
    rows = rows[~may_dangle[relocs.section[rows]]]
    return diagnose(
        program,
        relocs,
        rows,
        lambda row: f"refers to {sections.place(relocs.target[row])}, which is discarded",
    )


def undefined_symbols(program: Program, linkage: Linkage, relocs: Relocs) -> list[Diagnostic]:
    symbols, options = program.symbols, program.options
    rows = np.flatnonzero(relocs.target == Made.UNDEFINED)
    ids = relocs.symbol[rows]
    allowed = options.shared if options.allow_undefined is None else options.allow_undefined
    excused = (symbols.visibility[ids] == elf.STV_DEFAULT) & allowed
    if allowed:
        excused &= np.array([b"@" not in symbols.names[symbol] for symbol in ids.tolist()], bool)
    rows = rows[symbols.required[ids] & ~linkage.imported[ids] & ~excused]
    firsts, numbers = number_distinct(relocs.symbol[rows])
    severity = "warning" if options.warn_unresolved else "error"
    diagnostics: list[Diagnostic] = []
    for uses in split_by(numbers, rows, len(firsts)):
        symbol = relocs.symbol[uses[0]]
        places = [
            program.sections.place(relocs.section[row], int(relocs.offset[row]))
            for row in _first_in_each_section(relocs, uses)
        ]
        details = [f"  also used in {place}" for place in places[1:MAX_USES_SHOWN]]
        details += (
            [f"  and in {len(places) - MAX_USES_SHOWN} more sections"] if len(places) > MAX_USES_SHOWN else []
        )
        details += _hints(program, symbol) if len(diagnostics) < 20 else []
        diagnostics.append(
            Diagnostic(
                places[0], f"undefined symbol {display_name(symbols.names[symbol])}", tuple(details), severity
            )
        )
    return diagnostics


def _first_in_each_section(relocs: Relocs, uses: Column) -> list[int]:
    rows: list[int] = uses[np.flatnonzero(np.diff(relocs.section[uses], prepend=-1))].tolist()
    return rows


def _hints(program: Program, symbol: int) -> list[str]:
    symbols, name = program.symbols, program.symbols.names[symbol]
    offering = [library.label for library in program.inputs.libraries if name in library.exports]
    if offering and symbols.visibility[symbol] != elf.STV_DEFAULT:
        return [f"  it is hidden, so the definition in {offering[0]} cannot serve"]
    as_function = b"_Z%d%s" % (len(name), name)
    for row, other in enumerate(symbols.names):
        if other.startswith(as_function) and symbols.section[row]:
            return [f'  {display_name(other)} is defined; is an extern "C" missing?']
    if name.startswith(b"_Z") and any(
        name.startswith(b"_Z%d%s" % (len(n), n)) and symbols.section[row]
        for row, n in enumerate(symbols.names)
    ):
        return ['  it is defined as a C function; is an extern "C" missing?']
    return []


def missing_roots(program: Program) -> list[Diagnostic]:
    symbols = program.symbols
    return [
        Diagnostic("--require-defined", f"undefined symbol {display_name(os.fsencode(name))}")
        for name in program.options.required
        if not symbols.defined[symbols.ids[os.fsencode(name)]]
    ]
