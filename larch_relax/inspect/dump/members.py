"""The files in a listing, which are several where small objects have been joined."""

from collections.abc import Sequence

import numpy as np

from larch_relax.columns import Column, column, row_count
from larch_relax.elf.joined import JoinedObjects
from larch_relax.elf.reader import ElfFile
from larch_relax.tuples import NamedTuple


class Members(NamedTuple):
    """`of_section` gives indices into `files`. Each file's bytes are at `start` in the whole."""

    files: Sequence[ElfFile]
    start: Column
    first_section: Column
    of_section: Column

    @property
    def all(self) -> Column:
        return np.arange(len(self.files))


def members_of(file: ElfFile) -> Members:
    if isinstance(file, JoinedObjects):
        return Members(file.files, file.file_starts, file.first_section, file.file_of_section)
    return Members([file], column([0]), column([0]), np.zeros(row_count(file.sections), np.int64))


def own_symbol_tables(file: ElfFile, table: int) -> tuple[Column, Column]:
    """The sections that a symbol table is made of, and the index of the null symbol that starts each."""
    if isinstance(file, JoinedObjects):
        return file.own_symbol_tables, file.first_symbol[file.own_symbol_tables]
    return column([table]), column([0])
