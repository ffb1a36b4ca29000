"""Which symbols of the image each symbol of the objects may have become. Names are all there is to go by."""

from collections import defaultdict

import numpy as np

from larch_relax.elf import constants as elf
from larch_relax.elf.tables import Column, Symbols
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.objects import Objects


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
        self._index_image()
        self.candidates: dict[int, list[int]] = {}
        self.scoped: set[int] = set()
        """Local symbols whose candidates come from a source file of the same name."""
        self._match(objects)

    def named(self, name: bytes) -> list[int]:
        """What a global name may have become. A hidden symbol turns local."""
        return self._globals.get(name) or self._locals.get(name, [])

    def _index_image(self) -> None:
        symbols, rows = self.symbols, _named(self.symbols)
        scope: dict[bytes, list[int]] = {}
        members = (
            rows.tolist(),
            symbols.names(rows),
            symbols.type[rows].tolist(),
            symbols.binding[rows].tolist(),
        )
        for row, name, kind, binding in zip(*members, strict=True):
            if kind == elf.STT_FILE:
                scope = self._by_source.setdefault(name, {})
            elif binding == elf.STB_LOCAL:
                self._locals[name].append(row)
                scope.setdefault(name, []).append(row)
            else:
                self._globals[name].append(row)
            if b"@" in name:
                self._globals[name.partition(b"@")[0]].append(row)

    def _match(self, objects: Objects) -> None:
        symbols, rows = objects.symbols, _named(objects.symbols)
        columns = (rows, symbols.type[rows], symbols.binding[rows], objects.file_of_symbol[rows])
        scope, scope_file = None, -1
        for name, row, kind, binding, file in zip(
            symbols.names(rows), *(c.tolist() for c in columns), strict=True
        ):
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
