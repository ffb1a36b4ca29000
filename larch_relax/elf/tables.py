"""ELF tables as named tuples of columns, for the helpers in `columns.py`."""

import numpy as np

from larch_relax.columns import Column, Mask
from larch_relax.elf import constants as elf
from larch_relax.tuples import NamedTuple

# A real section can have the number of SHN_ABS or SHN_COMMON, so the columns use these instead.
ABSOLUTE = -1
COMMON = -2


class SectionHeaders(NamedTuple):
    """As stored: `size` and `align` of a compressed section are those of its compressed form."""

    name: Column
    type: Column
    flags: Column
    address: Column
    offset: Column
    size: Column
    link: Column
    info: Column
    align: Column
    entry_size: Column

    def containing(self, addresses: Column, thread_local: Mask | None = None) -> Column:
        """The loaded section at each address of a linked file, or 0.

        `.tbss` shares its addresses with what follows it, so it is found only where `thread_local` says.
        """
        is_loaded, is_thread_local = self.flagged(elf.SHF_ALLOC), self.flagged(elf.SHF_TLS)
        found = self._among(is_loaded & (self.stored | ~is_thread_local), addresses)
        if thread_local is None:
            return found
        return np.where(thread_local, self._among(is_loaded & is_thread_local, addresses), found)

    def _among(self, chosen: Mask, addresses: Column) -> Column:
        indices = np.flatnonzero(chosen & (self.size > 0))
        indices = indices[np.argsort(self.address[indices], kind="stable")]
        found = np.append(indices, 0)[np.searchsorted(self.address[indices], addresses, "right") - 1]
        offsets = addresses - self.address[found]
        return np.where((offsets >= 0) & (offsets < self.size[found]), found, 0)

    def flagged(self, flags: int) -> Mask:
        has_all: Mask = self.flags & flags == flags
        return has_all

    @property
    def stored(self) -> Mask:
        """Which sections have bytes in the file."""
        stored: Mask = (self.type != elf.SHT_NOBITS) & (self.type != elf.SHT_NULL)
        return stored


class ProgramHeaders(NamedTuple):
    type: Column
    flags: Column
    offset: Column
    address: Column
    file_size: Column
    memory_size: Column
    align: Column
    load_address: Column


class Relocations(NamedTuple):
    """`table` is the index of the section that each row was read from."""

    offset: Column
    type: Column
    symbol: Column
    addend: Column
    table: Column


class SymbolTable:
    """`section` is a real index, 0 for undefined, ABSOLUTE or COMMON. `name` points into `strings`."""

    def __init__(
        self, name: Column, value: Column, size: Column, type: Column, binding: Column, other: Column,
        section: Column, strings: bytes,
    ) -> None:  # fmt: skip
        self.name, self.value, self.size, self.type, self.binding = name, value, size, type, binding
        self.other, self.section, self.strings = other, section, strings

    def __len__(self) -> int:
        return len(self.name)

    def name_of(self, index: int) -> bytes:
        return string_at(self.strings, int(self.name[index]))

    def names(self, rows: Column | Mask | slice = slice(None)) -> list[bytes]:
        return strings_at(self.strings, self.name[rows])

    @property
    def is_temporary(self) -> Mask:
        """The assemblers' own labels, whose names repeat in every file."""
        is_local: Mask = self.binding == elf.STB_LOCAL
        return is_local & (self.name_starts_with(b".L") | self.name_starts_with(b"L0\x01"))

    def name_starts_with(self, prefix: bytes) -> Mask:
        text = np.frombuffer(self.strings, np.uint8)
        matches = np.ones(len(self), bool)
        for position, letter in enumerate(prefix):
            matches &= text.take(self.name + position, mode="clip") == letter
        return matches


def symbol_sections(stored: Column, beyond: int) -> Column:
    """From `st_shndx` to `SymbolTable.section`. Any other reserved number becomes `beyond`."""
    if stored.max() < elf.SHN_LORESERVE:
        return stored
    section = np.where(stored >= elf.SHN_LORESERVE, beyond, stored)
    section[stored == elf.SHN_ABS] = ABSOLUTE
    section[stored == elf.SHN_COMMON] = COMMON
    return section


def as_text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def string_at(strings: bytes, offset: int) -> bytes:
    return strings[offset : strings.index(0, offset)]


def strings_at(strings: bytes, offsets: Column) -> list[bytes]:
    find_end = strings.index
    return [strings[offset : find_end(0, offset)] for offset in offsets.tolist()]
