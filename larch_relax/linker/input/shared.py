"""A shared library: its exports, imports, versions and dependencies."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from larch_relax.columns import Column, column, number_distinct
from larch_relax.elf import constants as elf
from larch_relax.elf.header import Header
from larch_relax.elf.layouts import Record
from larch_relax.elf.reader import ElfFile
from larch_relax.errors import error
from larch_relax.files import FileData
from larch_relax.linker.input.objects import NOT_LINKABLE
from larch_relax.linker.names import AT_SIGN
from larch_relax.tuples import NamedTuple

VERSION_HIDDEN = 0x8000


class SharedFile(ElfFile):
    def __init__(self, name: str, data: FileData, header: Header | None = None) -> None:
        super().__init__(name, data, header)
        if not self.find_section(elf.SHT_DYNAMIC):
            raise error(name, "the shared library has no dynamic section")
        symbols = self.dynamic_symbols
        self.soname = next(iter(self._dynamic_strings(elf.DT_SONAME)), None)
        self.dependencies = self._dynamic_strings(elf.DT_NEEDED)
        self.run_paths = self._dynamic_strings(elf.DT_RUNPATH) or self._dynamic_strings(elf.DT_RPATH)
        if any(flags & elf.DF_1_PIE for flags in self._dynamic_values(elf.DT_FLAGS_1)):
            raise error(name, NOT_LINKABLE)
        self.names = symbols.names()
        self.version_names = dict(self._version_definitions())
        self.versions = self._symbol_versions()

        visible = (symbols.binding != elf.STB_LOCAL) & (symbols.section != 0)
        default = np.flatnonzero(visible & (self.versions & VERSION_HIDDEN == 0) & (self.versions != 0))
        self._exported = default
        self.exports = dict(zip(self._names_of(default), default.tolist(), strict=True))
        """By plain name: the default versions."""
        self._visible = np.flatnonzero(visible)
        undefined = np.flatnonzero(symbols.section == 0)[1:]
        self.imports = self._names_of(undefined)
        self.import_indices = dict(zip(self.imports, undefined.tolist(), strict=True))
        self.required_imports = self._names_of(undefined[symbols.binding[undefined] != elf.STB_WEAK])

    def _names_of(self, indices: Column) -> list[bytes]:
        return list(map(self.names.__getitem__, indices.tolist()))

    def version_of(self, index: int) -> bytes | None:
        number = int(self.versions[index]) & ~VERSION_HIDDEN
        return self.version_names.get(number) if number > 1 else None

    def find(self, name: bytes) -> int | None:
        """The symbol that a reference to `name` or `name@version` binds to."""
        return (self._by_version if AT_SIGN in name else self.exports).get(name)

    @cached_property
    def _by_version(self) -> dict[bytes, int]:
        return {self.names[row] + b"@" + (self.version_of(row) or b""): row for row in self._visible.tolist()}

    def overrides_common(self, name: bytes) -> bool:
        """Whether its export of that name is initialised data, and not weak."""
        symbols, index = self.dynamic_symbols, self.exports[name]
        has_no_bytes = (
            symbols.section[index] <= 0 or self.sections.type[symbols.section[index]] == elf.SHT_NOBITS
        )
        is_code = symbols.type[index] in (elf.STT_FUNC, elf.STT_GNU_IFUNC)
        return not (has_no_bytes or is_code or symbols.binding[index] == elf.STB_WEAK)

    @cached_property
    def aliased_variables(self) -> list[bytes]:
        """When a program copies a variable, the library's other names for it must lead to the copy."""
        rows = self._exported
        if len(rows) > len(self.exports):
            rows = column(list(self.exports.values()))
        rows = rows[self.dynamic_symbols.type[rows] == elf.STT_OBJECT]
        _, places = number_distinct(self.dynamic_symbols.value[rows])
        return [self.names[row] for row in rows[np.bincount(places)[places] > 1].tolist()]

    @cached_property
    def other_definitions(self) -> list[bytes]:
        """The names that it defines in a version that is not the default."""
        versions = self.versions[self._visible]
        return self._names_of(self._visible[(versions & VERSION_HIDDEN != 0) | (versions == 0)])

    def _dynamic_values(self, tag: int) -> list[int]:
        entries = self.records(self.find_section(elf.SHT_DYNAMIC), self.layouts.record("Dyn"))
        values: list[int] = entries["d_val"][entries["d_tag"] == tag].tolist()
        return values

    def _dynamic_strings(self, tag: int) -> list[bytes]:
        return [self._string(offset) for offset in self._dynamic_values(tag)]

    def _string(self, offset: int) -> bytes:
        strings = self.dynamic_symbols.strings
        if not 0 <= offset < len(strings):
            raise error(self.name, "a name lies outside the dynamic string table")
        return strings[offset : strings.find(0, offset)]

    def _symbol_versions(self) -> Column:
        section = self.find_section(elf.SHT_GNU_VERSYM)
        if not section:
            return np.ones(len(self.names), np.int64)
        table = self.stored_bytes(section)
        if len(table) != 2 * len(self.names):
            raise error(self.name, "the table of symbol versions does not match the symbols")
        return np.frombuffer(table, "<u2").astype(np.int64)

    def _version_definitions(self) -> Iterator[tuple[int, bytes]]:
        section = self.find_section(elf.SHT_GNU_VERDEF)
        table, offset = self.stored_bytes(section), 0
        definition, auxiliary = map(self.layouts.record, ("Verdef", "Verdaux"))
        while len(table):
            entry = self._unpack(definition, table, offset)
            name = self._unpack(auxiliary, table, offset + entry["vd_aux"])["vda_name"]
            yield entry["vd_ndx"], self._string(name)
            if not entry["vd_next"]:
                break
            offset += entry["vd_next"]

    def _unpack(self, record: Record, table: memoryview, offset: int) -> dict[str, Any]:
        if offset + record.size > len(table):
            raise error(self.name, "the version definitions are damaged")
        return record.unpack(table, offset)


class Library(NamedTuple):
    """A shared library as one link names it."""

    file: SharedFile
    soname: bytes
    """For DT_NEEDED: its own, or else the name that it was found by."""
    as_needed: bool
    was_used: bool
    """Whether it was needed at its place on the command line. If not, GNU ld forgets its symbols."""
