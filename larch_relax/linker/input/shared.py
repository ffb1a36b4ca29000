"""A shared library: its exports, imports, versions and dependencies."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from larch_relax.columns import Column, NDArray, column, number_distinct
from larch_relax.elf import constants as elf
from larch_relax.elf.header import Header
from larch_relax.elf.layouts import Record
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import string_at
from larch_relax.errors import error
from larch_relax.files import FileData
from larch_relax.linker.input.objects import NOT_LINKABLE
from larch_relax.linker.names import AT_SIGN
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple

VERSION_HIDDEN = 0x8000


class SharedFile(ElfFile):
    def __init__(self, name: str, data: FileData, header: Header | None = None) -> None:
        super().__init__(name, data, header)
        if not (dynamic := self.find_section(elf.SHT_DYNAMIC)):
            raise error(name, "the shared library has no dynamic section")
        # Few links need more of it than is kept here. They read it again, as `dynamic_symbols`.
        symbols = self.read_symbols(self.find_section(elf.SHT_DYNSYM))
        values: defaultdict[int, list[int]] = defaultdict(list)
        for tag, value in self.records(dynamic, self.layouts.record("Dyn")).tolist():
            values[tag].append(value)
        string = partial(self._string, symbols.strings)
        self.soname = next(map(string, values[elf.DT_SONAME]), None)
        self.dependencies = list(map(string, values[elf.DT_NEEDED]))
        self.run_paths = list(map(string, values[elf.DT_RUNPATH] or values[elf.DT_RPATH]))
        if any(flags & elf.DF_1_PIE for flags in values[elf.DT_FLAGS_1]):
            raise error(name, NOT_LINKABLE)
        self.names = Strings.in_tables([symbols.strings], np.zeros_like(symbols.name), symbols.name).split()
        self.types, self.is_protected = symbols.type.astype(np.uint8), symbols.other & 3 == elf.STV_PROTECTED
        self.version_names = {number: string(offset) for number, offset in self._version_definitions()}
        self.versions = self._symbol_versions()

        self._is_visible = (symbols.binding != elf.STB_LOCAL) & (symbols.section != 0)
        self._is_default = (self.versions & VERSION_HIDDEN == 0) & (self.versions != 0)
        default = np.flatnonzero(self._is_visible & self._is_default)
        self.exports = dict(zip(self._names_of(default), default.tolist(), strict=True))
        """By plain name: the default versions."""
        undefined = np.flatnonzero(symbols.section == 0)[1:]
        self.imports = self._names_of(undefined)
        self.import_indices = dict(zip(self.imports, undefined.tolist(), strict=True))
        self.required_imports = self._names_of(undefined[symbols.binding[undefined] != elf.STB_WEAK])
        self.imported_bounds = [name for name in self.imports if name.startswith((b"__start_", b"__stop_"))]
        self.thread_locals = self._names_of(np.flatnonzero(self.types == elf.STT_TLS))
        self.aliased_variables = self._aliased_variables(default, symbols.value)
        """When a program copies a variable, the library's other names for it must lead to the copy."""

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
        rows = np.flatnonzero(self._is_visible).tolist()
        return {self.names[row] + b"@" + (self.version_of(row) or b""): row for row in rows}

    def overrides_common(self, name: bytes) -> bool:
        """Whether its export of that name is initialised data, and not weak."""
        symbols, index = self.dynamic_symbols, self.exports[name]
        has_no_bytes = (
            symbols.section[index] <= 0 or self.sections.type[symbols.section[index]] == elf.SHT_NOBITS
        )
        is_code = symbols.type[index] in (elf.STT_FUNC, elf.STT_GNU_IFUNC)
        return not (has_no_bytes or is_code or symbols.binding[index] == elf.STB_WEAK)

    def _aliased_variables(self, exported: Column, addresses: Column) -> list[bytes]:
        rows = column(list(self.exports.values())) if len(exported) > len(self.exports) else exported
        rows = rows[self.types[rows] == elf.STT_OBJECT]
        _, places = number_distinct(addresses[rows])
        return self._names_of(rows[np.bincount(places)[places] > 1])

    @cached_property
    def other_definitions(self) -> list[bytes]:
        """The names that it defines in a version that is not the default."""
        return self._names_of(np.flatnonzero(self._is_visible & ~self._is_default))

    def _string(self, strings: bytes, offset: int) -> bytes:
        if not 0 <= offset < len(strings):
            raise error(self.name, "a name lies outside the dynamic string table")
        return string_at(strings, offset)

    def _symbol_versions(self) -> NDArray[np.uint16]:
        section = self.find_section(elf.SHT_GNU_VERSYM)
        if not section:
            return np.ones(len(self.names), np.uint16)
        table = self.stored_bytes(section)
        if len(table) != 2 * len(self.names):
            raise error(self.name, "the table of symbol versions does not match the symbols")
        return np.frombuffer(table, "<u2")

    def _version_definitions(self) -> Iterator[tuple[int, int]]:
        """Each one's number, and the offset of its name."""
        section = self.find_section(elf.SHT_GNU_VERDEF)
        table, offset = self.stored_bytes(section), 0
        definition, auxiliary = map(self.layouts.record, ("Verdef", "Verdaux"))
        while len(table):
            entry = self._unpack(definition, table, offset)
            yield entry["vd_ndx"], self._unpack(auxiliary, table, offset + entry["vd_aux"])["vda_name"]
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
