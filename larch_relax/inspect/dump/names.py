"""The names of a file's symbols and sections as columns of text, escaped for where they will be shown."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from larch_relax.columns import Column, Mask, column, distinct, row_count
from larch_relax.elf import constants as elf
from larch_relax.elf.demangle import demangle
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import strings_at
from larch_relax.inspect.dump.cells import Cells, stack, texts

_IS_STOP = bytes(not 0x20 <= byte < 0x7F or byte in b'"\\' for byte in range(256))
"""The end of a name, or a byte that may need an escape."""


class Names:
    def __init__(self, file: ElfFile, escape: Callable[[bytes], str], *, demangled: bool = False) -> None:
        self._file = file
        self._escape = escape
        self._demangled = demangled

    @cached_property
    def sections(self) -> Cells:
        return _names(self._file.section_strings, self._file.sections.name, self._escape)

    def symbols(self, tables: Column | int, indices: Column) -> Cells:
        """`tables` gives the section of each one's symbol table."""
        cells, first_rows = self._all_symbols
        return cells.take(first_rows[tables] + indices)

    @cached_property
    def _all_symbols(self) -> tuple[Cells, Column]:
        tables = self._file.symbol_tables or [0]
        parts = [self._symbols_of(table) for table in tables]
        first_rows = np.zeros(row_count(self._file.sections), np.int64)
        first_rows[tables[-1]] = sum(len(part.starts) for part in parts[:-1])
        return stack(*parts), first_rows

    def _symbols_of(self, table: int) -> Cells:
        symbols = self._file.symbol_table(table)
        if self._demangled:
            cells = _names(symbols.strings, symbols.name, self._demangle, symbols.name_starts_with(b"_Z"))
        else:
            cells = _names(symbols.strings, symbols.name, self._escape)
        unnamed = np.flatnonzero(
            (symbols.type == elf.STT_SECTION) & (cells.lengths == 0) & (symbols.section > 0)
        )
        return _replaced(cells, unnamed, self.sections.take(symbols.section[unnamed]))

    def _demangle(self, name: bytes) -> str:
        mangled, at, version = name.partition(b"@")
        return self._escape(demangle(mangled) + at + version)


def _names(
    strings: bytes, starts: Column, spell: Callable[[bytes], str], special: Mask | bool = False
) -> Cells:
    """Most names need no escape, and are shown straight from the string table."""
    pool = np.frombuffer(strings, np.uint8)
    stops = np.flatnonzero(np.frombuffer(strings.translate(_IS_STOP), bool))
    ends = np.repeat(stops.astype(np.uint32), np.diff(stops, prepend=-1)).take(starts)
    cells = Cells(pool, starts.copy(), ends - starts)
    if len(odd := np.flatnonzero((pool[ends] != 0) | special)):
        offsets = distinct(starts[odd])
        # GNU as names its own labels alike in each object.
        numbers: dict[bytes, int] = {}
        which = column([numbers.setdefault(name, len(numbers)) for name in strings_at(strings, offsets)])
        spelled = texts(map(spell, numbers)).take(which)
        cells = _replaced(cells, odd, spelled.take(np.searchsorted(offsets, starts[odd])))
    return cells


def _replaced(cells: Cells, rows: Column, others: Cells) -> Cells:
    cells.starts[rows], cells.lengths[rows] = others.starts + len(cells.pool), others.lengths
    return cells._replace(pool=np.concatenate((cells.pool, others.pool)))
