"""Applying version scripts, dynamic lists and `.symver` to the symbols that a link defines."""

import os
from functools import cached_property
from itertools import compress, count

import numpy as np

from larch_relax.columns import NO_ROWS, Column, Mask, column, is_any, join, mask_of
from larch_relax.elf import constants as elf
from larch_relax.elf.demangle import demangle
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.globs import NameIndex
from larch_relax.linker.input.name_table import NO_NAME, NameTable
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import Script, Version, VersionPattern, VersionPatterns
from larch_relax.linker.section_ids import ABS
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple

LOCAL_VERSION, GLOBAL_VERSION, FIRST_NAMED_VERSION = 0, 1, 2
MAX_VERSIONS = 0x4000
_UNMATCHED, _HIDDEN = -1, -2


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
    rows = np.flatnonzero(symbols.defined[:-1]) if is_asked else NO_ROWS
    table, plain = symbols.ids.table, symbols.ids.numbers[rows]
    versioned = np.flatnonzero(symbols.mask(symbols.versioned)[rows])
    plain[versioned] = table.add(symbols.plain_names_at(rows[versioned]))
    matcher = _Matcher(table, plain)
    diagnostics += [] if options.undefined_versions else _undefined_names(matcher, script.versions)
    scripted = matcher.versions(script.versions)
    stems = dict(zip(own, matcher.find(symbols.plain_names_at(column(list(own)))).tolist(), strict=True))
    # An unversioned `f` is hidden if the script would give it the version of an `f@V` that exists.
    for row, stem in stems.items():
        if stem >= 0 and scripted[stem] >= 0 and script.versions[scripted[stem]].name == own[row]:
            scripted[stem] = _HIDDEN

    numbers = {b"": GLOBAL_VERSION} | dict(zip(named, count(FIRST_NAMED_VERSION)))
    numbers[b""] = numbers[fallback]
    index_of = np.full(symbols.local + 1, numbers[b""])
    choices = column([*(numbers[version.name] for version in script.versions), LOCAL_VERSION, numbers[b""]])
    index_of[rows] = choices[scripted[plain]]
    index_of[list(own)] = [numbers[name] for name in own.values()]
    if not options.export_dynamic:
        hidden = {name: matcher.hidden_by(named[name]) for name in set(own.values()) if named[name].hidden}
        is_hidden = (
            name in hidden and stems[row] >= 0 and hidden[name][stems[row]] for row, name in own.items()
        )
        index_of[list(compress(own, is_hidden))] = LOCAL_VERSION
    index_of[_in_excluded_libraries(options, objects)[symbols.file]] = LOCAL_VERSION
    listed = symbols.mask(symbols.find(table.names_at(plain[matcher.mask(patterns)[plain]])))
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
    numbers = (table := NameTable({})).add(names)
    chosen = zip(names, _Matcher(table, numbers).versions(written)[numbers].tolist(), strict=True)
    return {name: None if at == _HIDDEN else written[at].name for name, at in chosen if at != _UNMATCHED}


class _Scope(NamedTuple):
    """The patterns under `global:` or `local:`, by how precise they are."""

    has_star: bool
    globs: list[VersionPattern]
    demangled_names: list[VersionPattern]
    names: list[bytes]

    @classmethod
    def of(cls, written: VersionPatterns) -> "_Scope":
        names = [name for name in written if isinstance(name, bytes)]
        others = (
            [item for item in written if not isinstance(item, bytes)] if len(names) < len(written) else []
        )
        globs = [pattern for pattern in others if pattern.is_glob]
        return cls(
            any(pattern.text == b"*" for pattern in globs),
            [pattern for pattern in globs if pattern.text != b"*"],
            [pattern for pattern in others if not pattern.is_glob],
            names,
        )


def _undefined_names(matcher: "_Matcher", written: list[Version]) -> list[Diagnostic]:
    missing: list[bytes] = []
    for scope in (_Scope.of(version.exported) for version in written):
        missing += compress(scope.names, (matcher.find(scope.names) == NO_NAME).tolist())
        missing += [pattern.text for pattern in scope.demangled_names if not len(matcher.matching(pattern))]
    return [
        Diagnostic("", f"the version script names {display_name(name)}, which is not defined")
        for name in missing
    ]


def _in_excluded_libraries(options: Options, objects: list[ObjectFile]) -> Mask:
    """For each file, and then for NO_FILE."""
    names = set(",".join(options.excluded_libraries).replace(":", ",").split(",")) - {""}
    archives = [os.path.basename(file.archive) for file in objects] if names else []
    spellings = ({"ALL", archive, archive.removesuffix(".a")} if archive else set() for archive in archives)
    return mask_of(len(objects) + 1, [number for number, own in enumerate(spellings) if own & names])


class _Matcher:
    """Finds those of some names that patterns match. Names go by their numbers in the table."""

    def __init__(self, table: NameTable, numbers: Column) -> None:
        self.table, self.numbers = table, numbers
        self._is_known = mask_of(len(table) + 1, numbers)
        self._by_known_glob: dict[VersionPattern, Column] = {}
        """Versions tend to repeat their `local:` patterns."""

    @cached_property
    def _plain(self) -> NameIndex:
        return NameIndex(Strings.of(self.table.names_at(self.numbers)))

    @cached_property
    def _demangled(self) -> NameIndex:
        return NameIndex(
            Strings.of([_spelled_alike(demangle(name)) for name in self.table.names_at(self.numbers)])
        )

    def matching(self, pattern: VersionPattern) -> Column:
        index = self._demangled if pattern.demangled else self._plain
        text = pattern.text
        return self.numbers[index.matching(text) if pattern.is_glob else index.equal_to(_spelled_alike(text))]

    def find(self, names: list[bytes]) -> Column:
        """Each one's number, or NO_NAME."""
        numbers = self.table.find(names)
        return np.where(self._is_known[numbers], numbers, NO_NAME)

    def _by_star(self, scope: _Scope) -> Column:
        return self.numbers if scope.has_star else NO_ROWS

    def _by_glob(self, scope: _Scope) -> Column:
        for glob in scope.globs:
            if glob not in self._by_known_glob:
                self._by_known_glob[glob] = self.matching(glob)
        return join(map(self._by_known_glob.__getitem__, scope.globs))

    def _by_name(self, scope: _Scope) -> Column:
        exact = self.find(scope.names) if scope.names else NO_ROWS
        return join([exact[exact != NO_NAME], *map(self.matching, scope.demangled_names)])

    def mask(self, patterns: VersionPatterns) -> Mask:
        scope = _Scope.of(patterns)
        return mask_of(
            len(self._is_known), join([self._by_star(scope), self._by_glob(scope), self._by_name(scope)])
        )

    def versions(self, written: list[Version]) -> Column:
        """For each number: a position in `written`, _HIDDEN or _UNMATCHED.

        An exact name beats a pattern, which beats `*`. Among equals, global beats local.
        """
        found = np.full(len(self._is_known), _UNMATCHED)
        hidden = [_Scope.of(version.hidden) for version in written if version.hidden]
        exported = [*enumerate(_Scope.of(version.exported) for version in written)]
        # The first version to name a symbol gets it, but the last whose pattern fits.
        for find, order in ((self._by_star, 1), (self._by_glob, 1), (self._by_name, -1)):
            for scope in hidden:
                found[find(scope)] = _HIDDEN
            for position, scope in exported[::order]:
                found[find(scope)] = position
        return found

    def hidden_by(self, version: Version) -> Mask:
        """Only its own version's patterns can hide a symbol that has a `.symver`."""
        return self.mask(version.hidden) & ~self.mask(version.exported)


def _spelled_alike(name: bytes) -> bytes:
    """GNU's demangler writes `> >` where LLVM's writes `>>`."""
    return name.replace(b"> >", b">>").replace(b"> >", b">>")
