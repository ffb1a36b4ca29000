"""The names of a file's symbols and sections as columns of text, escaped for where they will be shown."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from larch_relax.columns import Column, distinct, row_count
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import strings_at
from larch_relax.inspect.dump.cells import Cells, stack, texts

_IS_STOP = bytes(not 0x20 <= byte < 0x7F or byte in b'"\\' for byte in range(256))
"""The end of a name, or a byte that may need an escape."""


class Names:
    def __init__(self, file: ElfFile, escape: Callable[[bytes], str]) -> None:
        self._file = file
        self._escape = escape

    @cached_property
    def sections(self) -> Cells:
        return texts(map(self._escape, self._file.section_names))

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
        """Most names need no escape, and are shown straight from the string table."""
        symbols = self._file.symbol_table(table)
        pool = np.frombuffer(symbols.strings, np.uint8)
        stops = np.flatnonzero(np.frombuffer(symbols.strings.translate(_IS_STOP), bool))
        next_stop = np.repeat(stops.astype(np.uint32), np.diff(stops, prepend=-1))
        ends = next_stop[symbols.name]
        cells = Cells(pool, symbols.name.copy(), ends - symbols.name)
        if len(odd := np.flatnonzero(pool[ends] != 0)):
            offsets = distinct(symbols.name[odd])
            escaped = texts(map(self._escape, strings_at(symbols.strings, offsets)))
            cells = _replaced(cells, odd, escaped.take(np.searchsorted(offsets, symbols.name[odd])))
        unnamed = np.flatnonzero(
            (symbols.type == elf.STT_SECTION) & (cells.lengths == 0) & (symbols.section > 0)
        )
        return _replaced(cells, unnamed, self.sections.take(symbols.section[unnamed]))


def _replaced(cells: Cells, rows: Column, others: Cells) -> Cells:
    cells.starts[rows], cells.lengths[rows] = others.starts + len(cells.pool), others.lengths
    return cells._replace(pool=np.concatenate((cells.pool, others.pool)))
