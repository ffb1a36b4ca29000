"""Applying version scripts, dynamic lists and `.symver` to the symbols that a link defines."""

import os
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, is_any, mask_of
from larch_relax.elf import constants as elf
from larch_relax.elf.demangle import demangle
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.globs import NameIndex
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import Script, Version, VersionPattern
from larch_relax.linker.section_ids import ABS
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.table import GlobalSymbols

LOCAL_VERSION, GLOBAL_VERSION, FIRST_NAMED_VERSION = 0, 1, 2
MAX_VERSIONS = 0x4000
_EVERYTHING, _PATTERN, _EXACT = range(3)


class Versions(NamedTuple):
    index_of: Column
    """For each symbol that the output defines, its entry in .gnu.version."""
    defined: list[Version]
    listed: Mask
    """What a program must export, and a library must not bind: what dynamic lists name, and the versions."""
    diagnostics: list[Diagnostic]


def assign_versions(
    options: Options, script: Script, objects: list[ObjectFile], symbols: GlobalSymbols
) -> tuple[GlobalSymbols, Versions]:
    """Also defines a symbol named after each version of the script, as GNU ld does."""
    named = {version.name: version for version in script.versions if version.name}
    fallback = options.base_version if options.default_symver and options.is_dynamic else b""
    named = {fallback: Version(fallback, [], [], [])} | named if fallback else named
    own = symbols.versions() if options.is_dynamic else {}
    diagnostics = []
    for row, name in own.items():
        if options.shared and name not in named:
            cause = f"has the version {decode_name(name)}, which no version script defines"
            place = objects[symbols.file[row]].name if symbols.file[row] >= 0 else ""
            diagnostics.append(Diagnostic(place, f"{display_name(symbols.names[row])} {cause}"))
    named |= {name: Version(name, [], [], []) for name in own.values() if name not in named}
    if len(named) > MAX_VERSIONS:
        diagnostics.append(Diagnostic("", f"a link may define at most {MAX_VERSIONS} versions"))

    patterns = [pattern for item in script.dynamic_lists for pattern in item.exported]
    for globs, demangled in ((options.exported_patterns, False), (options.exported_cxx_patterns, True)):
        patterns += (VersionPattern(os.fsencode(glob), is_glob=True, demangled=demangled) for glob in globs)
    is_asked = script.versions or patterns
    rows = np.flatnonzero(symbols.defined[:-1]).tolist() if is_asked else []
    stems = {row: symbols.names[row].partition(b"@")[0] for row in rows}
    matcher = _Matcher(list(stems.values()))
    diagnostics += [] if options.undefined_versions else _undefined_names(matcher, script.versions)
    scripted, with_symver = matcher.versions(script.versions), {(stems.get(row), own[row]) for row in own}
    # An unversioned `f` is hidden if the script would give it the version of an `f@V` that exists.
    chosen = {
        row: None if (stem, scripted[stem]) in with_symver else scripted[stem]
        for row, stem in stems.items()
        if stem in scripted
    }
    chosen |= own
    if own and not options.export_dynamic:
        hidden = {name: matcher.hidden_by(named[name]) for name in set(own.values())}
        chosen |= {row: None for row, name in own.items() if stems.get(row) in hidden[name]}

    numbers = {None: LOCAL_VERSION, b"": GLOBAL_VERSION} | dict(zip(named, count(FIRST_NAMED_VERSION)))
    numbers[b""] = numbers[fallback]
    index_of = np.full(symbols.local + 1, numbers[b""])
    index_of[list(chosen)] = [numbers[name] for name in chosen.values()]
    index_of[_in_excluded_libraries(options, objects)[symbols.file]] = LOCAL_VERSION
    asked_for = matcher.names(patterns)
    listed = symbols.mask(symbols.find(asked_for))
    if options.lists_data:
        listed |= is_any(symbols.type, elf.STT_OBJECT, elf.STT_COMMON)

    written = [version.name for version in script.versions if version.name and options.is_dynamic]
    free = [name for name in written if not symbols.is_defined(name)]
    markers = symbols.find(free)
    index_of[markers], listed[markers] = [numbers[name] for name in free], True
    symbols = symbols.updated(markers, section=ABS, type=elf.STT_OBJECT, binding=elf.STB_GLOBAL)
    return symbols, Versions(index_of, list(named.values()), listed, diagnostics)


def match_version_script(written: list[Version], names: list[bytes]) -> dict[bytes, bytes | None]:
    """The version that the script gives each name that it matches, or None if it makes it local."""
    return _Matcher(names).versions(written)


def _only(precision: int, patterns: list[VersionPattern]) -> list[VersionPattern]:
    def precision_of(pattern: VersionPattern) -> int:
        return _EXACT if not pattern.is_glob else _EVERYTHING if pattern.text == b"*" else _PATTERN

    return [pattern for pattern in patterns if precision_of(pattern) == precision]


def _undefined_names(matcher: "_Matcher", written: list[Version]) -> list[Diagnostic]:
    return [
        Diagnostic("", f"the version script names {display_name(pattern.text)}, which is not defined")
        for version in written
        for pattern in _only(_EXACT, version.exported)
        if not matcher.names([pattern])
    ]


def _in_excluded_libraries(options: Options, objects: list[ObjectFile]) -> Mask:
    """For each file, and then for NO_FILE."""
    names = set(",".join(options.excluded_libraries).replace(":", ",").split(",")) - {""}
    archives = [os.path.basename(file.archive) for file in objects] if names else []
    spellings = ({"ALL", archive, archive.removesuffix(".a")} if archive else set() for archive in archives)
    return mask_of(len(objects) + 1, [number for number, own in enumerate(spellings) if own & names])


class _Matcher:
    """Finds the names that patterns match."""

    def __init__(self, names: list[bytes]) -> None:
        self.plain = NameIndex(names)

    @cached_property
    def _demangled(self) -> tuple[NameIndex, dict[bytes, list[bytes]]]:
        mangled: dict[bytes, list[bytes]] = {}
        for name in self.plain.names:
            mangled.setdefault(_spelled_alike(demangle(name)), []).append(name)
        return NameIndex(mangled), mangled

    def names(self, patterns: list[VersionPattern]) -> set[bytes]:
        found: set[bytes] = set()
        for text, is_glob, is_demangled in patterns:
            if is_demangled:
                index, mangled = self._demangled
                for spelled in index.matching(text) if is_glob else [_spelled_alike(text)]:
                    found.update(mangled.get(spelled, ()))
            elif is_glob:
                found.update(self.plain.matching(text))
            elif text in self.plain.names:
                found.add(text)
        return found

    def versions(self, written: list[Version]) -> dict[bytes, bytes | None]:
        """An exact name beats a pattern, which beats `*`. Among equals, global beats local."""
        found: dict[bytes, bytes | None] = {}
        for precision in (_EVERYTHING, _PATTERN, _EXACT):
            for version in written:
                found |= dict.fromkeys(self.names(_only(precision, version.hidden)))
            # The first version to name a symbol gets it, but the last whose pattern fits.
            for version in reversed(written) if precision == _EXACT else written:
                found |= dict.fromkeys(self.names(_only(precision, version.exported)), version.name)
        return found

    def hidden_by(self, version: Version) -> set[bytes]:
        """Only its own version's patterns can hide a symbol that has a `.symver`."""
        return self.names(version.hidden) - self.names(version.exported) if version.hidden else set()


def _spelled_alike(name: bytes) -> bytes:
    """GNU's demangler writes `> >` where LLVM's writes `>>`."""
    return name.replace(b"> >", b">>").replace(b"> >", b">>")
