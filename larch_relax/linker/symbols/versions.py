"""Applying version scripts, dynamic lists and `.symver` to the symbols that a link defines."""

import os
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, mask_of
from larch_relax.errors import Diagnostic
from larch_relax.linker.globs import NameIndex
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import Script, Version, VersionPattern
from larch_relax.linker.symbols.demangle import demangle, display_name
from larch_relax.linker.symbols.table import GlobalSymbols

LOCAL_VERSION, GLOBAL_VERSION, FIRST_NAMED_VERSION = 0, 1, 2
MAX_VERSIONS = 0x4000
_EVERYTHING, _PATTERN, _EXACT = range(3)


class Versions(NamedTuple):
    index_of: Column
    """For each symbol that the output defines, its entry in .gnu.version."""
    defined: list[Version]
    listed: Mask
    """What dynamic lists and --export-dynamic-symbol ask for."""
    diagnostics: list[Diagnostic]


def assign_versions(
    options: Options, script: Script, objects: list[ObjectFile], symbols: GlobalSymbols
) -> Versions:
    finder, named = _Finder(symbols), {version.name: version for version in script.versions if version.name}
    own = _symver_versions(symbols) if options.is_dynamic else {}
    diagnostics = [] if options.undefined_versions else _undefined_names(finder, script.versions)
    for row, name in own.items():
        if options.shared and name not in named:
            cause = f"has the version {os.fsdecode(name)}, which no version script defines"
            place = objects[symbols.file[row]].name if symbols.file[row] >= 0 else ""
            diagnostics.append(Diagnostic(place, f"{display_name(symbols.names[row])} {cause}"))
    named |= {name: Version(name, [], [], []) for name in own.values() if name not in named}
    if len(named) > MAX_VERSIONS:
        diagnostics.append(Diagnostic("", f"a link may define at most {MAX_VERSIONS} versions"))

    numbers = {b"": GLOBAL_VERSION} | {name: number for number, name in enumerate(named, FIRST_NAMED_VERSION)}
    index_of = _apply(finder, script.versions, numbers)
    index_of[list(own)] = [numbers[name] for name in own.values()]
    index_of[_in_excluded_libraries(options, objects)[symbols.file]] = LOCAL_VERSION
    listed = [
        VersionPattern(os.fsencode(glob), is_glob=True, demangled=False) for glob in options.exported_patterns
    ]
    listed += [pattern for item in script.dynamic_lists for pattern in item.exported]
    return Versions(index_of, list(named.values()), symbols.mask(finder.rows(listed)), diagnostics)


def _apply(finder: "_Finder", written: list[Version], numbers: dict[bytes, int]) -> Column:
    """An exact name beats a pattern, which beats `*`. Among equals, global beats local."""
    number = np.full(finder.symbols.local + 1, GLOBAL_VERSION)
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


def _symver_versions(symbols: GlobalSymbols) -> dict[int, bytes]:
    found = {
        name: name.partition(b"@")[2] for name in symbols.names if b"@" in name
    } | symbols.default_versions
    return {
        symbols.ids[name]: version for name, version in found.items() if version and symbols.is_defined(name)
    }


def _in_excluded_libraries(options: Options, objects: list[ObjectFile]) -> Mask:
    """For each file, and then for NO_FILE."""
    names = set(",".join(options.excluded_libraries).replace(":", ",").split(",")) - {""}
    archives = [os.path.basename(file.archive) for file in objects] if names else []
    spellings = ({"ALL", archive, archive.removesuffix(".a")} if archive else set() for archive in archives)
    return mask_of(len(objects) + 1, [number for number, own in enumerate(spellings) if own & names])


class _Finder:
    """Finds the defined symbols that patterns match."""

    def __init__(self, symbols: GlobalSymbols) -> None:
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
