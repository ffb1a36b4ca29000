"""Many small objects read as one, so that whole-table work is done once for all of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from larch_relax.columns import (
    Column,
    column,
    columns_of,
    is_any,
    row_count,
    rows_of,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.sections import SectionReader
from larch_relax.elf.tables import Relocations, SymbolTable, symbol_sections
from larch_relax.errors import error

_RARE_TABLES = (elf.SHT_DYNSYM, elf.SHT_RELR, elf.SHT_SYMTAB_SHNDX)


class JoinedObjects(ElfFile):
    """Has the sections of one file after another, and likewise one table of all symbols and one of all names.

    Every index and offset is into the whole; section 0 and symbol 0 still mean none. The files are of one
    class. Raises LarchError if any is damaged or unusual, without saying which: read them singly for that.
    """

    def __init__(self, files: Sequence[ElfFile]) -> None:
        super().__init__(files[0].name, b"".join([file.view for file in files]), files[0].header)
        self.files = files
        self.file_starts = starts_of(column([len(file.view) for file in files]))
        reader = SectionReader(self.layouts, files)
        reader.check_relocation_tables()
        self.first_section, self.file_of_section = reader.firsts[:-1], reader.file
        names = column([file.header.names_index for file in files])
        self._require(((names > 0) & (names < reader.counts)).all())
        self._require(not is_any(reader.headers.type, *_RARE_TABLES).any())
        self.own_symbol_tables = symtabs = np.flatnonzero(reader.headers.type == elf.SHT_SYMTAB)
        self._require((np.diff(reader.file[symtabs]) > 0).all())
        self._require((reader.headers.link[symtabs] < reader.counts[reader.file[symtabs]]).all())

        first = self.first_section[reader.file]
        self.sections = reader.headers._replace(
            offset=reader.headers.offset + self.file_starts[reader.file],
            link=reader.headers.link + first * (reader.headers.link > 0),
            info=reader.headers.info + first,
        )
        self.section_strings, name = self._join_strings(
            names + self.first_section, reader.file, self.sections.name
        )
        self.sections = self.sections._replace(name=name)
        self.relocation_tables = np.flatnonzero(self.sections.type == elf.SHT_RELA)
        self.first_symbol = np.zeros(row_count(self.sections), np.int64)
        """By the section of a file's own symbol table."""
        if len(symtabs):
            self._symbols = self._join_symbols(reader.counts)
        rows = self.relocations()
        shift = self.first_symbol[self.sections.link[rows.table]]
        self._relocations = rows._replace(symbol=rows.symbol + shift * (rows.symbol > 0))
        self.sections.link[self.sections.link > 0] = self.find_section(elf.SHT_SYMTAB)

    def symbol_table(self, index: int) -> SymbolTable:
        return self._symbols if index else super().symbol_table(0)

    def relocation_batches(self, tables: Column, rows: int) -> Iterator[Relocations]:
        wanted = self._relocations
        if len(tables) < len(self.relocation_tables):
            wanted = take(wanted, np.isin(wanted.table, tables))
        return (take(wanted, slice(start, start + rows)) for start in range(0, row_count(wanted), rows))

    def _join_symbols(self, section_counts: Column) -> SymbolTable:
        tables, record = self.own_symbol_tables, self.layouts.symbol
        counts, remainders = np.divmod(self.sections.size[tables], record.size)
        self._require(counts.all() and not remainders.any())
        name, value, size, info, other, stored = columns_of(
            np.frombuffer(self._join_bytes(tables), record.dtype),
            *("st_name", "st_value", "st_size", "st_info", "st_other", "st_shndx"),
        )
        self.first_symbol[tables] = starts_of(counts)
        file = np.repeat(self.file_of_section[tables], counts)
        section = symbol_sections(stored, row_count(self.sections))
        self._require((section < section_counts[file]).all())
        section = section + self.first_section[file] * (section > 0)
        strings, name = self._join_strings(
            self.sections.link[tables], np.repeat(np.arange(len(tables)), counts), name
        )
        return SymbolTable(name, value, size, info & 0xF, info >> 4, other, section, strings)

    def _join_strings(self, tables: Column, table_of_name: Column, names: Column) -> tuple[bytes, Column]:
        """The string tables end to end, and where each name starts in that."""
        sizes = self.sections.size[tables]
        self._require(
            (self.sections.type[tables] == elf.SHT_STRTAB).all() and (names < sizes[table_of_name]).all()
        )
        strings, starts = self._join_bytes(tables), starts_of(sizes)
        self._require(not np.frombuffer(strings, np.uint8)[starts + sizes - 1].any())
        names = names + starts[table_of_name]
        self.check_name_sharing(0, strings, names)
        return strings, names

    def _join_bytes(self, indices: Column) -> bytes:
        view, starts = self.view, self.sections.offset[indices]
        return b"".join(
            [view[start:end] for start, end in rows_of(starts, starts + self.sections.size[indices])]
        )

    def _require(self, holds: bool | np.bool_) -> None:
        if not holds:
            raise error(self.name, "these objects cannot be read together")
