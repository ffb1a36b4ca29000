"""The global symbol table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from larch_relax.columns import Column, Mask, Runs, mask_of, with_rows
from larch_relax.elf import constants as elf
from larch_relax.linker.input.name_table import NO_NAME, NameTable
from larch_relax.linker.input.objects import named_locals
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import GlobalEntries, SymbolEntries, entry_names, read_entries
from larch_relax.linker.section_ids import UNDEF
from larch_relax.tuples import NamedTuple


class SymbolNames:
    """The name in each row of the table of global symbols. Most links read few of them."""

    def __init__(self, table: NameTable, numbers: Column) -> None:
        self.table, self.numbers = table, numbers

    def __getitem__(self, row: int) -> bytes:
        return self.table.names[self.numbers.item(row)]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.table.names_at(self.numbers))


class SymbolIds(Mapping[bytes, int]):
    """Each name's row in the table of global symbols."""

    def __init__(self, table: NameTable, numbers: Column) -> None:
        self.table, self.numbers = table, numbers
        # The last is for NO_NAME, and for names that the table gets later.
        self._rows = np.full(len(table) + 1, -1)
        self._rows[numbers] = np.arange(len(numbers))

    def rows_of(self, numbers: Column) -> Column:
        """-1 for a name that has none."""
        return self._rows.take(np.minimum(numbers, len(self._rows) - 1))

    def _row(self, name: Any) -> int:
        number = self.table.number_of(name, NO_NAME)
        return self._rows.item(number) if number < len(self._rows) else -1

    def __getitem__(self, name: bytes) -> int:
        if (row := self._row(name)) < 0:
            raise KeyError(name)
        return row

    def __contains__(self, name: object) -> bool:
        return self._row(name) >= 0

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.table.names_at(self.numbers))

    def __len__(self) -> int:
        return len(self.numbers)


class GlobalSymbols(NamedTuple):
    """One row for each global name. A last row, `local`, holds what is true of every local symbol.

    Local symbols are too many to table. A relocation names its symbol by a *key*: the row of a global
    symbol, or a number from `local` on, which `local_entries` turns back into a file's entry.
    """

    names: SymbolNames
    ids: SymbolIds
    versioned: Column
    """The rows whose name has an `@`."""
    file: Column
    section: Column
    value: Column
    size: Column
    type: Column
    binding: Column
    visibility: Column
    referenced: Mask
    """Whether an object mentions the name."""
    required: Mask
    """Whether a mention is not weak, or it is a root."""
    is_root: Mask
    """Whether an option or a script refers to it."""

    entries: GlobalEntries
    winner: Column
    """The entry that defines each symbol."""
    of_entry: Column
    """The symbol that each entry names."""
    first_entry: Column
    first_local_key: Column
    """For each file."""

    script_sections: Mapping[bytes, int] = {}
    """The symbols that scripts assign. Each has an empty section of its own, placed at its value."""
    provided: frozenset[bytes] = frozenset()
    """Those of them that a PROVIDE defines."""
    overridden: Mapping[bytes, tuple[int, int]] = {}
    """Those of them that an object defines too, with that section and value."""

    @property
    def local(self) -> int:
        return len(self.ids.numbers)

    @property
    def defined(self) -> Mask:
        defined: Mask = self.section != UNDEF
        return defined

    @property
    def hidden(self) -> Mask:
        hidden: Mask = (self.visibility == elf.STV_HIDDEN) | (self.visibility == elf.STV_INTERNAL)
        return hidden

    def versions(self) -> dict[int, bytes]:
        """The version that `.symver` gave each defined symbol: that of the winning entry, if it has one."""
        given = self.entries.versions
        entries = sorted(given, key=lambda entry: self.winner[self.of_entry[entry]] == entry)
        return {int(self.of_entry[entry]): given[entry] for entry in entries}

    def is_defined(self, name: bytes) -> bool:
        return name in self.ids and bool(self.section[self.ids[name]] != UNDEF)

    def find(self, names: Iterable[bytes]) -> Column:
        """The rows of those names that have one."""
        rows = self.ids.rows_of(self.ids.table.find(names))
        return rows[rows >= 0]

    def names_at(self, rows: Column) -> list[bytes]:
        return self.ids.table.names_at(self.ids.numbers[rows])

    def plain_names_at(self, rows: Column) -> list[bytes]:
        """Without their versions."""
        names = self.names_at(rows)
        for position in np.flatnonzero(self.mask(self.versioned)[rows]).tolist():
            names[position] = names[position].partition(b"@")[0]
        return names

    def mask(self, rows: Column | list[int]) -> Mask:
        return mask_of(self.local + 1, rows)

    def updated(self, rows: Column, **values: Column | int) -> "GlobalSymbols":
        """A table in which those rows have other values."""
        columns: dict[str, Any] = {
            name: with_rows(getattr(self, name), rows, values[name]) for name in values
        }
        return self._replace(**columns)

    def rows(self, keys: Column) -> Column:
        return np.minimum(keys, self.local)

    def keys_of(self, files: Runs, indices: Column) -> tuple[Column, Column, Column]:
        """For entries of the files' symbol tables: a number unique to each, its key, and which are global."""
        numbers = files.look_up(self.first_local_key) + indices
        keys, local_counts = numbers.copy(), self.entries.local_counts
        global_rows = np.flatnonzero(indices >= files.look_up(local_counts))
        first_entries = files.look_up(self.first_entry[:-1] - local_counts)[global_rows]
        keys[global_rows] = self.of_entry[first_entries + indices[global_rows]]
        return numbers, keys, global_rows

    def local_entries(self, sections: InputSections, keys: Column) -> SymbolEntries:
        files = np.searchsorted(self.first_local_key, keys, "right") - 1
        return read_entries(sections, Runs.of(files), keys - self.first_local_key[files])

    def names_of(self, sections: InputSections, keys: Column) -> list[bytes]:
        is_local = keys >= self.local
        local_names = entry_names(sections, self.local_entries(sections, keys[is_local]))
        sources = iter(self.names_at(keys[~is_local])), iter(local_names)
        return list(map(next, map(sources.__getitem__, is_local.tolist())))


def named_local_keys(sections: InputSections, symbols: GlobalSymbols) -> Column:
    """The local symbols without the temporary labels."""
    counts, indices = named_locals(sections.objects)
    keys: Column = indices + symbols.first_local_key[:-1].repeat(counts)
    return keys
