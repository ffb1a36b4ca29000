"""Resolving global symbols: one row for each name, and the definition that wins."""

import os
from itertools import chain, count

import numpy as np

from larch_relax.columns import Column, Mask, Runs, column, join, mask_of, rows_of, running_total, spans
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.resolve.entries import COMMON, Entries, entry_names, read_entries, with_sections
from larch_relax.linker.resolve.sections import NO_FILE, Sections
from larch_relax.linker.resolve.synthetic import Made

_UNDEFINED, _WEAK, _COMMON, _STRONG = range(4)
_VISIBILITY_BY_STRICTNESS = column([elf.STV_DEFAULT, elf.STV_PROTECTED, elf.STV_HIDDEN, elf.STV_INTERNAL])


def display_name(name: bytes) -> str:
    """For a message: quoted, and followed by its C++ spelling if it has one."""
    text = os.fsdecode(name)
    readable = demangle(name)
    return f"`{text}`" if readable == name else f"`{text}` ({os.fsdecode(readable)})"


def demangle(name: bytes) -> bytes:
    if not (name.startswith(b"_Z") and name.isascii()):
        return name
    import pycxxfilt

    try:
        return (pycxxfilt.demangle(name.decode()) or name.decode()).encode()
    except ValueError:
        return name


class Symbols:
    """A relocation names its symbol by a key: a row here, or a number past them for a local symbol.

    The row `local`, behind the last name, holds what is true of every local symbol.
    """

    def __init__(self, sections: Sections, discarded: Mask, extra_names: list[bytes]) -> None:
        objects = sections.objects
        self.first_global = column([file.first_global for file in objects])
        counts = column([len(file.globals) for file in objects])
        self.first_entry = running_total(counts)
        self.versions: dict[bytes, bytes] = {}
        """The version of each name that an object defines as `name@@version`."""
        self.of_entry = self._number_names(
            list(chain.from_iterable(f.global_names for f in objects)), extra_names
        )
        self.local = len(self.names)
        self.first_local_key = running_total(column([len(file.symbols) for file in objects])) + self.local

        records = np.frombuffer(
            b"".join(file.global_table for file in objects), sections.layouts.symbol.dtype
        )
        files = Runs(np.arange(len(objects)), counts)
        self.entries = with_sections(sections, files, spans(self.first_global, counts), records)
        self.rank = _ranks(self.entries, discarded)
        """How strongly each entry defines its name."""
        self.shadowed: dict[bytes, tuple[int, int]] = {}
        """The section and value that an object gave a name, where a script assigns to it too."""
        self._choose_winners()
        self._merge_attributes()

    def __len__(self) -> int:
        return self.local + 1

    @property
    def defined(self) -> Mask:
        defined: Mask = self.section != Made.UNDEFINED
        return defined

    @property
    def hidden(self) -> Mask:
        hidden: Mask = (self.visibility == elf.STV_HIDDEN) | (self.visibility == elf.STV_INTERNAL)
        return hidden

    def is_defined(self, name: bytes) -> bool:
        return name in self.ids and bool(self.section[self.ids[name]] != Made.UNDEFINED)

    def rows(self, keys: Column) -> Column:
        return np.minimum(keys, self.local)

    def find(self, names: list[bytes]) -> Column:
        """The rows of those names that have one."""
        return column([self.ids[name] for name in names if name in self.ids])

    def keys_of(self, files: Runs, indices: Column) -> tuple[Column, Column, Column]:
        """For each entry a number of its own and its key, and then which rows are global."""
        numbers = files.look_up(self.first_local_key) + indices
        keys = numbers.copy()
        global_rows = np.flatnonzero(indices >= files.look_up(self.first_global))
        first_entries = files.look_up(self.first_entry[:-1] - self.first_global)[global_rows]
        keys[global_rows] = self.of_entry[first_entries + indices[global_rows]]
        return numbers, keys, global_rows

    def local_entries(self, sections: Sections, keys: Column) -> Entries:
        files = np.searchsorted(self.first_local_key, keys, "right") - 1
        return read_entries(sections, Runs.of(files), keys - self.first_local_key[files])

    def names_of(self, sections: Sections, keys: Column) -> list[bytes]:
        local_names = iter(entry_names(sections, self.local_entries(sections, keys[keys >= self.local])))
        return [self.names[key] if key < self.local else next(local_names) for key in keys.tolist()]

    def describe(self, sections: Sections, key: int) -> str:
        name = self.names_of(sections, column([key]))[0]
        return display_name(name) if name else "a constant"

    def duplicates(self, sections: Sections) -> list[Diagnostic]:
        entries, ids = self.entries, self.of_entry
        same_constant = (entries.section == Made.ABSOLUTE) & (self.section[ids] == Made.ABSOLUTE)
        same_place = (same_constant | (entries.section == self.section[ids])) & (
            entries.record["st_value"] == self.value[ids]
        )
        unique = entries.record["st_info"] >> 4 == elf.STB_GNU_UNIQUE
        losers = np.flatnonzero((self.rank == _STRONG) & ~same_place & ~unique)
        places: dict[int, list[int]] = {}
        for entry, symbol in rows_of(losers, ids[losers]):
            places.setdefault(symbol, [self.winner[symbol]]).append(entry)
        return [
            Diagnostic(
                self._entry_place(sections, defining[1]),
                f"duplicate symbol {display_name(self.names[symbol])}",
                tuple(f"  defined in {self._entry_place(sections, entry)}" for entry in defining),
            )
            for symbol, defining in places.items()
        ]

    def merged_commons(self, sections: Sections) -> list[Diagnostic]:
        losers = (self.rank == _COMMON) & (self.winner[self.of_entry] != np.arange(len(self.rank)))
        return [
            Diagnostic(
                sections.objects[file].label,
                f"common symbol {display_name(self.names[symbol])} is merged with "
                f"the one in {sections.objects[self.file[symbol]].label}",
                severity="warning",
            )
            for file, symbol in rows_of(self.entries.file[losers], self.of_entry[losers])
        ]

    def _entry_place(self, sections: Sections, entry: int) -> str:
        section = self.entries.section[entry]
        if section == Made.ABSOLUTE:
            return sections.objects[int(self.entries.file[entry])].label
        return sections.place(section, int(self.entries.record["st_value"][entry]))

    def _number_names(self, entry_names: list[bytes], extra_names: list[bytes]) -> Column:
        if b"@@" in b"".join(entry_names):
            self.versions = dict(name.partition(b"@@")[::2] for name in entry_names if b"@@" in name)
            aliases = {
                name + at + version: name for name, version in self.versions.items() for at in (b"@", b"@@")
            }
            entry_names = [aliases.get(name, name) for name in entry_names]
        self.names = list(dict.fromkeys(chain(entry_names, extra_names)))
        self.ids = dict(zip(self.names, count()))
        return np.fromiter(map(self.ids.__getitem__, entry_names), np.int64, len(entry_names))

    def _choose_winners(self) -> None:
        """The first entry of the highest rank wins."""
        entries, total = self.entries, len(self.rank)
        best = np.full(len(self), -1)
        np.maximum.at(best, self.of_entry, self.rank * total + (total - 1 - np.arange(total)))
        self.referenced: Mask = best >= 0
        """Whether an object mentions the name."""
        self.winner = np.where(self.referenced, total - 1 - best % max(total, 1), total)

        def winning(values: Column, otherwise: int = 0) -> Column:
            return join([values, column([otherwise])])[self.winner]

        defined = winning(self.rank) != _UNDEFINED
        self.file = winning(entries.file, NO_FILE)
        self.section = np.where(defined, winning(entries.section), Made.UNDEFINED)
        self.section[self.local] = Made.ABSOLUTE
        self.value = winning(entries.record["st_value"]) * defined
        self.size = winning(entries.record["st_size"]) * defined
        info = winning(entries.record["st_info"], elf.STB_GLOBAL << 4)
        self.type, self.binding = info & 0xF, info >> 4

    def _merge_attributes(self) -> None:
        records, ids = self.entries.record, self.of_entry
        self.required = mask_of(len(self), ids[records["st_info"] >> 4 != elf.STB_WEAK])
        """Whether a mention is not weak."""
        undefined = ~self.defined
        self.binding[undefined] = np.where(self.required[undefined], elf.STB_GLOBAL, elf.STB_WEAK)
        strictness = np.zeros(len(self), np.int64)
        np.maximum.at(strictness, ids, np.argsort(_VISIBILITY_BY_STRICTNESS)[records["st_other"] & 3])
        self.visibility = _VISIBILITY_BY_STRICTNESS[strictness]
        # A common symbol's value is its alignment.
        commons = np.flatnonzero((self.rank == _COMMON) & (self.section[ids] == COMMON))
        np.maximum.at(self.value, ids[commons], records["st_value"][commons])
        np.maximum.at(self.size, ids[commons], records["st_size"][commons])


def _ranks(entries: Entries, discarded: Mask) -> Column:
    is_common = entries.section == COMMON
    undefined = (entries.record["st_shndx"] == elf.SHN_UNDEF) | (discarded[entries.section] & ~is_common)
    weak = entries.record["st_info"] >> 4 == elf.STB_WEAK
    return np.select([undefined, is_common, weak], [_UNDEFINED, _COMMON, _WEAK], _STRONG)
