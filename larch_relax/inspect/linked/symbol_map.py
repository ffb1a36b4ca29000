"""Which symbols of the image each symbol of the objects may have become. Names are all there is to go by."""

from collections import Counter, defaultdict

import numpy as np

from larch_relax.columns import Column, Mask, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import SymbolTable
from larch_relax.inspect.linked.image import Image
from larch_relax.objects.model import Objects

_PLAIN_SOURCES = (b".c", b".s", b".S", b".o", b".os")
_LLVM_LTO_SOURCE = b"ld-temp.o"


def _named(symbols: SymbolTable) -> Column:
    has_name = ~symbols.name_starts_with(b"\0") & (symbols.type != elf.STT_SECTION)
    return np.flatnonzero((has_name & ~symbols.is_temporary) | (symbols.type == elf.STT_FILE))


def _were_global(symbols: SymbolTable) -> Mask:
    """Hidden symbols turn local. lld keeps their visibility; GNU ld lists them under no source file."""
    source = np.maximum.accumulate(np.arange(len(symbols)) * (symbols.type == elf.STT_FILE))
    has_no_source = (source > 0) & symbols.name_starts_with(b"\0")[source]
    was_global: Mask = (symbols.binding != elf.STB_LOCAL) | (symbols.other & 3 != 0) | has_no_source
    return was_global


def _count_global_definitions(symbols: SymbolTable) -> int:
    return int(np.count_nonzero((symbols.binding != elf.STB_LOCAL) & (symbols.section != 0)))


def defined_names(image: Image, *, statics: bool) -> list[bytes]:
    """Of the image's symbols. Without `statics`, only those that are known to have been global."""
    symbols = image.symbols
    rows = _named(symbols)
    is_wanted = (symbols.section != 0) & (symbols.type != elf.STT_FILE) & (statics | _were_global(symbols))
    return [name.partition(b"@")[0] for name in symbols.names(rows[is_wanted[rows]])]


class SymbolMap:
    """`symbols` and `addresses` are the image's. `candidates` has only the input symbols that have some."""

    def __init__(self, objects: Objects, image: Image, *, has_all_objects: bool) -> None:
        self.has_all_objects = has_all_objects
        self.symbols = symbols = image.symbols
        is_thread_local = (symbols.type == elf.STT_TLS) & (symbols.section > 0)
        self.addresses: Column = image.wrap(symbols.value + image.thread_start * is_thread_local)
        self._globals: dict[bytes, list[int]] = defaultdict(list)
        self._locals: dict[bytes, list[int]] = defaultdict(list)
        self._by_source: dict[bytes, dict[bytes, list[int]]] = {}
        exported = _count_global_definitions(image.file.dynamic_symbols)
        self._keeps_only_exports = _count_global_definitions(symbols) <= exported
        """mold turns every other global local, and lists it with the statics of its source file."""
        self._cxx_sources: Counter[bytes] = Counter()
        self._index_image()
        self.candidates: dict[int, list[int]] = {}
        self.scoped: set[int] = set()
        """Local symbols whose candidates come from a source file of the same name."""
        self.unambiguous: set[int] = set()
        """Global symbols whose candidates are not statics that happen to have the same name."""
        self._match(objects)

    def named(self, name: bytes) -> list[int]:
        """What a global name may have become. A hidden symbol turns local."""
        return self._globals.get(name) or self._locals.get(name, [])

    def globals_named(self, name: bytes) -> list[int]:
        return self._globals.get(name, [])

    def address_of(self, name: bytes) -> int | None:
        found = [row for row in self.named(name) if self.symbols.section[row]]
        return int(self.addresses[found[0]]) if len(found) == 1 else None

    def has_all_cxx_sources(self, objects: Objects) -> bool:
        """Whether the objects account for every source file of the image that can have had a COMDAT group."""
        given = Counter(objects.symbols.names(objects.symbols.type == elf.STT_FILE))
        return bool(self._cxx_sources) and self._cxx_sources <= given

    def _versioned(self, name: bytes, *, is_defined: bool) -> list[int]:
        """The image may leave the version out of a name. But a plain definition cannot serve `name@V`."""
        rows = self.named(name.partition(b"@")[0]) if b"@" in name else []
        return [
            row
            for row in rows
            if is_defined or not self.symbols.section[row] or b"@" in self.symbols.name_of(row)
        ]

    def _index_image(self) -> None:
        symbols, rows = self.symbols, _named(self.symbols)
        scope: dict[bytes, list[int]] = {}
        details = rows_of(rows, symbols.type[rows], symbols.binding[rows], _were_global(symbols)[rows])
        for name, (row, kind, binding, was_global) in zip(symbols.names(rows), details, strict=True):
            if kind == elf.STT_FILE:
                scope = self._by_source.setdefault(name, {})
                if name == _LLVM_LTO_SOURCE or (name and not name.endswith(_PLAIN_SOURCES)):
                    self._cxx_sources[name] += 1
                continue
            if was_global:
                self._globals[name].append(row)
            if binding == elf.STB_LOCAL:
                self._locals[name].append(row)
                scope.setdefault(name, []).append(row)
            if b"@" in name:
                self._globals[name.partition(b"@")[0]].append(row)

    def _match(self, objects: Objects) -> None:
        symbols, rows = objects.symbols, _named(objects.symbols)
        details = rows_of(
            rows,
            symbols.type[rows],
            symbols.binding[rows],
            objects.file_of_symbol[rows],
            symbols.section[rows],
        )
        scope, scope_file = None, -1
        for name, (row, kind, binding, file, section) in zip(symbols.names(rows), details, strict=True):
            if kind == elf.STT_FILE:
                scope, scope_file = self._by_source.get(name) if name else None, file
                continue
            own_scope = scope if file == scope_file else None
            if binding != elf.STB_LOCAL:
                found = self._globals.get(name) or (own_scope or {}).get(name)
                if found or (own_scope is None and self._keeps_only_exports):
                    self.unambiguous.add(row)
                found = found or self.named(name) or self._versioned(name, is_defined=section != 0)
            elif own_scope:
                found = own_scope.get(name, [])
                self.scoped.add(row)
            else:
                found = self._locals.get(name, [])
            if found:
                self.candidates[row] = found
