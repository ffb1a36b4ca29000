"""How each global symbol binds: to a shared library, for good, or to whatever the loader finds first."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, column, mask_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.symbols import display_name
from larch_relax.linker.resolve.versioning import LOCAL_VERSION, assign_versions
from larch_relax.linker.script.syntax import Version

NO_LIBRARY = -1


class Linkage(NamedTuple):
    """A column for each symbol."""

    library: Column
    library_symbol: Column
    exported: Mask
    preemptible: Mask
    version: Column
    versions: list[Version]
    needed: list[int]
    diagnostics: list[Diagnostic]

    @property
    def imported(self) -> Mask:
        imported: Mask = self.library != NO_LIBRARY
        return imported


def bind(program: Program) -> Linkage:
    symbols, options = program.symbols, program.options
    library, library_symbol, needed = _find_imports(program)
    versioning = assign_versions(program)
    exported = symbols.defined & ~symbols.hidden & (versioning.number != LOCAL_VERSION) & program.is_dynamic
    exported[symbols.local] = False
    if not (options.shared or options.export_dynamic):
        exported &= versioning.listed | mask_of(len(symbols), symbols.find(_library_names(program, needed)))
    return Linkage(
        library=library,
        library_symbol=library_symbol,
        exported=exported,
        preemptible=_preemptible(program, exported, versioning.listed),
        version=versioning.number,
        versions=versioning.named,
        needed=needed,
        diagnostics=versioning.diagnostics + _missing_for_libraries(program, needed, exported),
    )


def _library_names(program: Program, needed: list[int]) -> list[bytes]:
    """What any library in the running program might look up in it."""
    if not needed:
        return []
    from larch_relax.linker.load.dependencies import with_dependencies

    libraries = with_dependencies(program.inputs, needed)
    return [name for library in libraries for name in (*library.imports, *library.exports)]


def _preemptible(program: Program, exported: Mask, listed: Mask) -> Mask:
    symbols, options = program.symbols, program.options
    has_loader = options.shared or (program.is_dynamic and not options.no_interpreter)
    bound = np.full(len(symbols), options.symbolic == "all" or bool(options.dynamic_lists))
    if options.symbolic == "functions":
        bound |= (symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_GNU_IFUNC)
    is_open = ~symbols.defined | exported & (~bound | listed) & options.shared
    preemptible: Mask = is_open & (symbols.visibility == elf.STV_DEFAULT) & has_loader
    return preemptible


def _find_imports(program: Program) -> tuple[Column, Column, list[int]]:
    """Also gives the symbols their types, which a reference need not state."""
    symbols, needed = program.symbols, list[int]()
    library, library_symbol = np.full((2, len(symbols)), NO_LIBRARY)
    missing = np.flatnonzero(~symbols.defined & (symbols.visibility == elf.STV_DEFAULT)).tolist()
    required = symbols.required | mask_of(len(symbols), symbols.find(program.inputs.roots))
    for index, candidate in enumerate(program.inputs.libraries):
        found = {row: hit for row in missing if (hit := candidate.find(symbols.names[row])) is not None}
        rows, hits = column(list(found)), column(list(found.values()))
        if not candidate.as_needed or required[rows].any() or _is_needed_by_libraries(program, index, needed):
            needed.append(index)
            library[rows], library_symbol[rows] = index, hits
            kinds = candidate.symbols.type[hits]
            symbols.type[rows] = np.where(kinds == elf.STT_GNU_IFUNC, elf.STT_FUNC, kinds)
            missing = [row for row in missing if row not in found]
    return library, library_symbol, needed


def _is_needed_by_libraries(program: Program, index: int, needed: list[int]) -> bool:
    """Whether an earlier library uses it without naming it."""
    libraries = program.inputs.libraries
    candidate, earlier = libraries[index], [libraries[other] for other in needed]
    if any(candidate.soname in library.dependencies for library in earlier):
        return False
    offered = (name for library in earlier for name in library.required_imports if name in candidate.exports)
    return any(
        not program.symbols.is_defined(name) and not any(name in library.exports for library in earlier)
        for name in offered
    )


def _missing_for_libraries(program: Program, needed: list[int], exported: Mask) -> list[Diagnostic]:
    """Only a library whose own libraries are all in the link can be judged."""
    options, symbols, libraries = program.options, program.symbols, program.inputs.libraries
    if not needed or (
        options.shared if options.allow_shlib_undefined is None else options.allow_shlib_undefined
    ):
        return []
    sonames = {library.soname for library in libraries}
    offered = {symbols.names[row].partition(b"@")[0] for row in np.flatnonzero(exported).tolist()}
    offered.update(*(library.defined_names() for library in libraries))
    severity = "warning" if options.warn_unresolved else "error"
    return [
        Diagnostic(
            library.label, f"undefined symbol {display_name(name)}, which this library needs", (), severity
        )
        for library in map(libraries.__getitem__, needed)
        if sonames.issuperset(library.dependencies)
        for name in library.required_imports
        if name not in offered
    ]
