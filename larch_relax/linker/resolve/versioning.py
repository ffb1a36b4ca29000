"""Applying version scripts, dynamic lists and `.symver` to the symbols that a link defines."""

import os
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, mask_of
from larch_relax.errors import Diagnostic
from larch_relax.linker.resolve.globs import NameIndex
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.symbols import Symbols, demangle, display_name
from larch_relax.linker.script.syntax import Version, VersionPattern
from larch_relax.linker.script.versions import parse_version_script

LOCAL_VERSION, GLOBAL_VERSION, FIRST_NAMED_VERSION = 0, 1, 2
MAX_VERSIONS = 0x4000
_EVERYTHING, _PATTERN, _EXACT = range(3)


class Versioning(NamedTuple):
    number: Column
    """For each symbol that is defined here, an index as .gnu.version has it."""
    named: list[Version]
    listed: Mask
    """What dynamic lists and --export-dynamic-symbol ask for."""
    diagnostics: list[Diagnostic]


def assign_versions(program: Program) -> Versioning:
    symbols, options, finder = program.symbols, program.options, _Finder(program.symbols)
    written = program.inputs.script.versions + _read(program, options.version_scripts)
    named = {version.name: version for version in written if version.name}
    own = _own_versions(symbols) if program.is_dynamic else {}
    diagnostics = _undefined_names(finder, written) if not options.undefined_versions else []
    if options.shared:
        diagnostics += [
            _unknown_version(program, row, name) for row, name in own.items() if name not in named
        ]
    named |= {name: Version(name, [], [], []) for name in own.values() if name not in named}
    if len(named) > MAX_VERSIONS:
        diagnostics.append(Diagnostic("", f"a link may define at most {MAX_VERSIONS} versions"))

    numbers = {b"": GLOBAL_VERSION} | {name: number for number, name in enumerate(named, FIRST_NAMED_VERSION)}
    number = _apply(finder, written, numbers)
    number[list(own)] = [numbers[name] for name in own.values()]
    number[_in_excluded_libraries(program)] = LOCAL_VERSION
    listed = [
        VersionPattern(os.fsencode(glob), is_glob=True, demangled=False) for glob in options.exported_patterns
    ]
    listed += [pattern for item in _read(program, options.dynamic_lists) for pattern in item.exported]
    return Versioning(number, list(named.values()), mask_of(len(symbols), finder.rows(listed)), diagnostics)


def _read(program: Program, paths: list[str]) -> list[Version]:
    scripts = map(program.inputs.search.required_script, paths)
    return [version for script in scripts for version in parse_version_script(*script)]


def _apply(finder: "_Finder", written: list[Version], numbers: dict[bytes, int]) -> Column:
    """An exact name beats a pattern, which beats `*`. Among equals, global beats local."""
    number = np.full(len(finder.symbols), GLOBAL_VERSION)
    for precision in (_EVERYTHING, _PATTERN, _EXACT):
        for version in written:
            number[finder.rows(_only(precision, version.hidden))] = LOCAL_VERSION
        # The first version to name a symbol gets it, but the last whose pattern fits.
        for version in reversed(written) if precision == _EXACT else written:
            number[finder.rows(_only(precision, version.exported))] = numbers[version.name]
    return number


def _only(precision: int, patterns: list[VersionPattern]) -> list[VersionPattern]:
    def precision_of(pattern: VersionPattern) -> int:
        return _EXACT if not pattern.is_glob else _EVERYTHING if pattern.text == b"*" else _PATTERN

    return [pattern for pattern in patterns if precision_of(pattern) == precision]


def _undefined_names(finder: "_Finder", written: list[Version]) -> list[Diagnostic]:
    return [
        Diagnostic("", f"the version script names {display_name(pattern.text)}, which is not defined")
        for version in written
        for pattern in _only(_EXACT, version.exported)
        if not finder.rows([pattern])
    ]


def _unknown_version(program: Program, row: int, version: bytes) -> Diagnostic:
    symbol, home = display_name(program.symbols.names[row]), int(program.symbols.section[row])
    message = f"{symbol} has the version {os.fsdecode(version)}, which no version script defines"
    return Diagnostic(program.sections.file_label(home), message)


def _own_versions(symbols: Symbols) -> dict[int, bytes]:
    """Those that `.symver` gave."""
    found = {name: name.partition(b"@")[2] for name in symbols.names if b"@" in name} | symbols.versions
    return {
        symbols.ids[name]: version for name, version in found.items() if version and symbols.is_defined(name)
    }


def _in_excluded_libraries(program: Program) -> Mask:
    names = set(",".join(program.options.excluded_libraries).replace(":", ",").split(",")) - {""}
    archives = [os.path.basename(file.origin.archive) for file in program.sections.objects] if names else []
    spellings = ({"ALL", archive, archive.removesuffix(".a")} if archive else set() for archive in archives)
    excluded = [number for number, own in enumerate(spellings) if own & names]
    return mask_of(len(program.sections.objects) + 1, excluded)[program.symbols.file]


class _Finder:
    """Finds the defined symbols that patterns match."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.indexes: dict[bool, tuple[NameIndex, dict[bytes, list[int]]]] = {}

    def rows(self, patterns: list[VersionPattern]) -> list[int]:
        found = []
        for text, is_glob, demangled in patterns:
            index, rows = self._index(demangled)
            names = index.matching(text) if is_glob else [_spelled_alike(text)]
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
