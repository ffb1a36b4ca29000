"""How each global symbol binds: to a shared library, for good, or to whatever the loader finds first."""

import os
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, column, mask_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.resolve.globs import NameIndex
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.symbols import Symbols, demangle, display_name
from larch_relax.linker.script.syntax import Version, VersionPattern
from larch_relax.linker.script.versions import parse_version_script

LOCAL_VERSION, GLOBAL_VERSION = 0, 1
NO_LIBRARY = -1


class Linkage(NamedTuple):
    """A column for each symbol."""

    library: Column
    library_symbol: Column
    exported: Mask
    preemptible: Mask
    version: Column
    """An index as .gnu.version has it, for a symbol that is defined here."""
    versions: list[Version]
    """The named ones, from index 2 on."""
    needed: list[int]
    diagnostics: list[Diagnostic]

    @property
    def imported(self) -> Mask:
        imported: Mask = self.library != NO_LIBRARY
        return imported


def bind(program: Program) -> Linkage:
    symbols, options = program.symbols, program.options
    library, library_symbol, needed = _find_imports(program)
    patterns = _Patterns(symbols)
    version, versions, diagnostics = _assign_versions(program, patterns)
    visible = symbols.defined & ~symbols.hidden & (version != LOCAL_VERSION) & program.is_dynamic
    visible[symbols.local] = False
    listed = mask_of(len(symbols), patterns.rows(_dynamic_list(program)))
    mentioned = symbols.find([name for index in needed for name in _shared_names(program, index)])
    exported = visible & (
        options.shared or options.export_dynamic or listed | mask_of(len(symbols), mentioned)
    )

    undefined = ~symbols.defined & (symbols.visibility == elf.STV_DEFAULT)
    loader_decides = program.is_dynamic and (options.shared or not options.no_interpreter)
    preemptible = undefined & loader_decides
    if options.shared:
        is_function = (symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_GNU_IFUNC)
        bound = (
            is_function
            if options.symbolic == "functions"
            else np.full(len(symbols), bool(options.symbolic or options.dynamic_lists))
        )
        preemptible |= exported & (symbols.visibility == elf.STV_DEFAULT) & (~bound | listed)
    linkage = Linkage(library, library_symbol, exported, preemptible, version, versions, needed, diagnostics)
    return linkage._replace(diagnostics=diagnostics + _missing_for_libraries(program, linkage))


def _shared_names(program: Program, index: int) -> list[bytes]:
    library = program.inputs.libraries[index]
    return [*library.imports, *library.exports]


def _find_imports(program: Program) -> tuple[Column, Column, list[int]]:
    """Also gives the symbols their types, which a reference need not state."""
    symbols, libraries = program.symbols, program.inputs.libraries
    library, library_symbol = np.full((2, len(symbols)), NO_LIBRARY)
    missing = (
        np.flatnonzero(~symbols.defined & (symbols.visibility == elf.STV_DEFAULT)).tolist()
        if libraries
        else []
    )
    needed: list[int] = []
    required = symbols.required | mask_of(len(symbols), symbols.find(program.inputs.roots))
    for index, candidate in enumerate(libraries):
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
    symbols, libraries = program.symbols, program.inputs.libraries
    candidate, earlier = libraries[index], [libraries[other] for other in needed]
    if any(candidate.soname in library.dependencies for library in earlier):
        return False
    return any(
        required
        and name in candidate.exports
        and not (name in symbols.ids and symbols.section[symbols.ids[name]])
        and not any(name in other.exports for other in earlier)
        for library in earlier
        for name, required in library.imports.items()
    )


def _missing_for_libraries(program: Program, linkage: Linkage) -> list[Diagnostic]:
    """Only a library whose own libraries are all in the link can be judged."""
    options, symbols, libraries = program.options, program.symbols, program.inputs.libraries
    if options.shared if options.allow_shlib_undefined is None else options.allow_shlib_undefined:
        return []
    sonames = {library.soname for library in libraries}
    judged = [
        libraries[index] for index in linkage.needed if sonames.issuperset(libraries[index].dependencies)
    ]
    missing = {
        name: library.label
        for library in judged
        for name, required in library.imports.items()
        if required
        and not (name in symbols.ids and linkage.exported[symbols.ids[name]])
        and not any(name in other.exports for other in libraries)
    }
    versioned = set().union(*(library.defined_names() for library in libraries)) if missing else set()
    versioned |= {name.partition(b"@")[0] for name in symbols.names if b"@" in name} if missing else set()
    severity = "warning" if options.warn_unresolved else "error"
    return [
        Diagnostic(
            label, f"undefined symbol {display_name(name)}, which this library needs", severity=severity
        )
        for name, label in missing.items()
        if name not in versioned
    ]


class _Patterns:
    """Finds the defined symbols that the patterns of a version script match."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.indexes: dict[bool, tuple[NameIndex, dict[bytes, list[int]]]] = {}

    def rows(self, patterns: list[VersionPattern]) -> list[int]:
        found = []
        for text, is_glob, demangled in patterns:
            index, rows = self._index(demangled)
            names = index.matching(text) if is_glob else [_spelled_alike(text) if demangled else text]
            found += [row for name in names for row in rows.get(name, ())]
        return found

    def _index(self, demangled: bool) -> tuple[NameIndex, dict[bytes, list[int]]]:
        if demangled not in self.indexes:
            rows: dict[bytes, list[int]] = {}
            for row in np.flatnonzero(self.symbols.defined[:-1]).tolist():
                name = self.symbols.names[row]
                rows.setdefault(_spelled_alike(demangle(name)) if demangled else name, []).append(row)
            self.indexes[demangled] = NameIndex(rows), rows
        return self.indexes[demangled]


def _spelled_alike(name: bytes) -> bytes:
    """GNU's demangler writes `> >` where LLVM's writes `>>`."""
    return name.replace(b"> >", b">>").replace(b"> >", b">>")


def _read_versions(program: Program, paths: list[str]) -> list[Version]:
    return [
        version
        for path in paths
        for version in parse_version_script(*program.inputs.search.required_script(path))
    ]


def _dynamic_list(program: Program) -> list[VersionPattern]:
    patterns = [VersionPattern(os.fsencode(glob), True, False) for glob in program.options.exported_patterns]
    return patterns + [
        pattern
        for item in _read_versions(program, program.options.dynamic_lists)
        for pattern in item.exported
    ]


def _assign_versions(program: Program, patterns: _Patterns) -> tuple[Column, list[Version], list[Diagnostic]]:
    symbols, options = program.symbols, program.options
    written = program.inputs.script.versions + _read_versions(program, options.version_scripts)
    named = list({version.name: version for version in written if version.name}.values())
    numbers = {b"": GLOBAL_VERSION} | {version.name: number for number, version in enumerate(named, start=2)}
    version = np.full(len(symbols), GLOBAL_VERSION)
    # An exact name beats a pattern, which beats `*`. Among equals, global beats local, and first beats last.
    for precision in range(3):
        for item in written:
            version[patterns.rows([p for p in item.hidden if _precision(p) == precision])] = LOCAL_VERSION
        for item in reversed(written) if precision == 2 else written:
            version[patterns.rows([p for p in item.exported if _precision(p) == precision])] = numbers[
                item.name
            ]
    diagnostics = [
        Diagnostic("", f"the version script names {display_name(pattern.text)}, which is not defined")
        for item in written
        for pattern in item.exported
        if not options.undefined_versions and not pattern.is_glob and not patterns.rows([pattern])
    ]
    for row, name in _own_versions(symbols) if program.is_dynamic else ():
        if name not in numbers and options.shared:
            symbol = display_name(symbols.names[row])
            message = f"{symbol} has the version {os.fsdecode(name)}, which no version script defines"
            diagnostics.append(Diagnostic(program.sections.objects[symbols.file[row]].label, message))
        if name not in numbers:
            numbers[name] = len(named) + 2
            named.append(Version(name, [], [], []))
        version[row] = numbers[name]
    version[_in_excluded_libraries(program)] = LOCAL_VERSION
    return version, named, diagnostics


def _precision(pattern: VersionPattern) -> int:
    return 2 if not pattern.is_glob else int(pattern.text != b"*")


def _own_versions(symbols: Symbols) -> list[tuple[int, bytes]]:
    """Those that `.symver` gave."""
    found = [(symbols.ids[name], version) for name, version in symbols.versions.items()]
    found += [(row, name.partition(b"@")[2]) for row, name in enumerate(symbols.names) if b"@" in name]
    defined = symbols.defined
    return [(row, version) for row, version in found if defined[row]]


def _in_excluded_libraries(program: Program) -> Mask:
    names = {
        name for names in program.options.excluded_libraries for name in names.replace(":", ",").split(",")
    }
    archives = [os.path.basename(file.origin.archive) for file in program.sections.objects] if names else []
    excluded = [
        n
        for n, archive in enumerate(archives)
        if archive and names & {"ALL", archive, archive.removesuffix(".a")}
    ]
    return mask_of(len(program.sections.objects) + 1, excluded)[program.symbols.file]
