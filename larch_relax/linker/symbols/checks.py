"""What is wrong with the resolved symbols, whether or not a relocation uses them."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import column, rows_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.section_ids import ABS, COMMON, UNDEF
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.resolve import STRONG, ranks
from larch_relax.linker.symbols.table import GlobalSymbols


def check_symbols(
    options: Options, sections: InputSections, symbols: GlobalSymbols, imports: Imports
) -> list[Diagnostic]:
    found = [] if options.multiple_definitions else list(duplicate_symbols(sections, symbols))
    if options.warn_duplicates:
        found += (each._replace(severity="warning") for each in duplicate_symbols(sections, symbols))
    found += _tls_mismatches(sections, symbols, imports)
    found += _merged_commons(sections, symbols) if options.warn_common else ()
    return found + [
        Diagnostic("--require-defined", f"undefined symbol {display_name(name)}")
        for name in options.required
        if not symbols.is_defined(name)
    ]


def duplicate_symbols(sections: InputSections, symbols: GlobalSymbols) -> Iterator[Diagnostic]:
    entries, winners = symbols.entries, symbols.winner[symbols.of_entry]

    def place(entry: int) -> str:
        if entries.section[entry] == ABS:
            return sections.objects[int(entries.file[entry])].name
        return sections.place(entries.section[entry], int(entries.value[entry]))

    is_same = (entries.section == entries.section[winners]) & (entries.value == entries.value[winners])
    losers = np.flatnonzero((ranks(entries) == STRONG) & ~is_same)
    definitions: dict[int, list[int]] = {}
    for entry, symbol in rows_of(losers, symbols.of_entry[losers]):
        definitions.setdefault(symbol, [symbols.winner[symbol]]).append(entry)
    for symbol, own in definitions.items():
        details = tuple(f"  defined in {place(entry)}" for entry in own)
        yield Diagnostic(place(own[1]), f"duplicate symbol {display_name(symbols.names[symbol])}", details)


def _merged_commons(sections: InputSections, symbols: GlobalSymbols) -> Iterator[Diagnostic]:
    entries, winners, objects = symbols.entries, symbols.winner[symbols.of_entry], sections.objects
    losers = np.flatnonzero((entries.section == COMMON) & (winners != np.arange(len(winners))))
    for entry, file, other in rows_of(losers, entries.file[losers], entries.file[winners[losers]]):
        name = display_name(symbols.names[symbols.of_entry[entry]])
        message = f"common symbol {name} is merged with the one in {objects[other].name}"
        yield Diagnostic(objects[file].name, message, severity="warning")


def _tls_mismatches(
    sections: InputSections, symbols: GlobalSymbols, imports: Imports
) -> Iterator[Diagnostic]:
    """An object's reference with no type says nothing here; its relocations are checked instead."""
    entries = symbols.entries
    is_tls, is_typed = (
        entries.type == elf.STT_TLS,
        (entries.type != elf.STT_NOTYPE) | (entries.section != UNDEF),
    )
    # For each symbol: a file that has it as plain, and one that has it as thread-local.
    witnesses = np.full((2, symbols.local + 1), -1)
    witnesses[column(is_tls[is_typed]), symbols.of_entry[is_typed]] = entries.file[is_typed]
    is_dynamic = symbols.mask(symbols.of_entry[is_typed]) & (symbols.visibility == elf.STV_DEFAULT)
    libraries = [imports.libraries[index].file for index in imports.needed]
    # Only a name that is thread-local somewhere can be a mismatch.
    suspects = set(symbols.names_at(np.flatnonzero(witnesses[1] >= 0))) if libraries else set()
    for file in libraries:
        suspects.update(file.thread_locals)
    suspects = {name for name in suspects if name in symbols.ids and is_dynamic[symbols.ids[name]]}
    for number, file in enumerate(libraries, len(sections.objects)):
        for name in file.exports.keys() & suspects | file.import_indices.keys() & suspects:
            index = file.exports[name] if name in file.exports else file.import_indices[name]
            witnesses[int(file.types[index] == elf.STT_TLS), symbols.ids[name]] = number
    files = [*sections.objects, *libraries]
    for row, plain, thread_local in rows_of(
        np.arange(symbols.local + 1), *witnesses, where=witnesses.min(axis=0) >= 0
    ):
        message = (
            f"{display_name(symbols.names[row])} is thread-local in {files[thread_local].name}, but not here"
        )
        yield Diagnostic(files[plain].name, message)
