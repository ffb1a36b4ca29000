"""Which symbols of the image each symbol of the objects may have become. Names are all there is to go by."""

from collections import Counter, defaultdict

import numpy as np

from larch_relax.columns import Column, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import Symbols
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.objects import Objects

_PLAIN_SOURCES = (b".c", b".s", b".S", b".o", b".os")
_LLVM_LTO_SOURCE = b"ld-temp.o"


def _named(symbols: Symbols) -> Column:
    """Leaves out `.L` labels and their like, whose names repeat in every file."""
    is_label = symbols.name_starts_with(b".L") | symbols.name_starts_with(b"L0\x01")
    is_label &= symbols.binding == elf.STB_LOCAL
    has_name = ~symbols.name_starts_with(b"\0") & (symbols.type != elf.STT_SECTION)
    return np.flatnonzero((has_name & ~is_label) | (symbols.type == elf.STT_FILE))


class Matches:
    """`symbols` and `addresses` are the image's. `candidates` has only the input symbols that have some."""

    def __init__(self, objects: Objects, image: Image) -> None:
        self.symbols = symbols = (
            image.file.symbols if len(image.file.symbols) > 1 else image.file.dynamic_symbols
        )
        is_thread_local = (symbols.type == elf.STT_TLS) & (symbols.section > 0)
        self.addresses: Column = image.wrap(symbols.value + image.thread_start * is_thread_local)
        self._globals: dict[bytes, list[int]] = defaultdict(list)
        self._locals: dict[bytes, list[int]] = defaultdict(list)
        self._by_source: dict[bytes, dict[bytes, list[int]]] = {}
        self.was_global = symbols.binding != elf.STB_LOCAL
        """Also those that turned local because they are hidden, where the linker lets that show."""
        self._cxx_sources: Counter[bytes] = Counter()
        self._index_image()
        self.candidates: dict[int, list[int]] = {}
        self.scoped: set[int] = set()
        """Local symbols whose candidates come from a source file of the same name."""
        self._match(objects)

    def named(self, name: bytes) -> list[int]:
        """What a global name may have become. A hidden symbol turns local."""
        return self._globals.get(name) or self._locals.get(name, [])

    def has_all_cxx_sources(self, objects: Objects) -> bool:
        """Whether the objects account for every source file of the image that can have had a COMDAT group."""
        given = Counter(objects.symbols.names(objects.symbols.type == elf.STT_FILE))
        return bool(self._cxx_sources) and self._cxx_sources <= given

    def _index_image(self) -> None:
        symbols, rows = self.symbols, _named(self.symbols)
        source: bytes | None = None
        scope: dict[bytes, list[int]] = {}
        details = rows_of(rows, symbols.type[rows], symbols.binding[rows], symbols.other[rows] & 3)
        for name, (row, kind, binding, visibility) in zip(symbols.names(rows), details, strict=True):
            if kind == elf.STT_FILE:
                source, scope = name, self._by_source.setdefault(name, {})
                if name == _LLVM_LTO_SOURCE or (name and not name.endswith(_PLAIN_SOURCES)):
                    self._cxx_sources[name] += 1
                continue
            # GNU ld lists hidden symbols under a source file with no name.
            if binding != elf.STB_LOCAL or visibility or source == b"":
                self.was_global[row] = True
                self._globals[name].append(row)
            if binding == elf.STB_LOCAL:
                self._locals[name].append(row)
                scope.setdefault(name, []).append(row)
            if b"@" in name:
                self._globals[name.partition(b"@")[0]].append(row)

    def _match(self, objects: Objects) -> None:
        symbols, rows = objects.symbols, _named(objects.symbols)
        details = rows_of(rows, symbols.type[rows], symbols.binding[rows], objects.file_of_symbol[rows])
        scope, scope_file = None, -1
        for name, (row, kind, binding, file) in zip(symbols.names(rows), details, strict=True):
            if kind == elf.STT_FILE:
                scope, scope_file = self._by_source.get(name) if name else None, file
                continue
            if binding != elf.STB_LOCAL:
                found = self.named(name) or self.named(name.partition(b"@")[0])
            elif scope and file == scope_file:
                found = scope.get(name, [])
                self.scoped.add(row)
            else:
                found = self._locals.get(name, [])
            if found:
                self.candidates[row] = found
