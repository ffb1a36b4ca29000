"""Resolving undefined symbols against shared libraries, and deciding which libraries get a DT_NEEDED."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, column
from larch_relax.elf import constants as elf
from larch_relax.linker.input.shared import Library
from larch_relax.linker.symbols.table import GlobalSymbols

NO_LIBRARY = -1


class Imports(NamedTuple):
    libraries: list[Library]
    needed: list[int]
    library: Column
    library_symbol: Column
    """For each symbol: the library that defines it, and its index in that library's .dynsym."""
    protected: Mask

    @property
    def imported(self) -> Mask:
        imported: Mask = self.library != NO_LIBRARY
        return imported


def resolve_imports(symbols: GlobalSymbols, libraries: list[Library]) -> tuple[GlobalSymbols, Imports]:
    """An imported symbol gets the library's type, which a reference need not state."""
    needed, types = list[int](), symbols.type.copy()
    library, library_symbol = np.full((2, len(types)), NO_LIBRARY)
    missing = np.flatnonzero(~symbols.defined & (symbols.visibility == elf.STV_DEFAULT)).tolist()
    protected = symbols.mask([])
    for index, candidate in enumerate(libraries):
        found = {row: hit for row in missing if (hit := candidate.file.find(symbols.names[row])) is not None}
        rows, hits = column(list(found)), column(list(found.values()))
        earlier = [libraries[other] for other in needed]
        if (
            not candidate.as_needed
            or symbols.required[rows].any()
            or _is_used_by(earlier, candidate, symbols)
        ):
            needed.append(index)
            library[rows], library_symbol[rows] = index, hits
            kinds = candidate.file.dynamic_symbols.type[hits]
            types[rows] = np.where(kinds == elf.STT_GNU_IFUNC, elf.STT_FUNC, kinds)
            protected[rows] = candidate.file.dynamic_symbols.other[hits] & 3 == elf.STV_PROTECTED
            missing = [row for row in missing if row not in found]
    return symbols._replace(type=types), Imports(libraries, needed, library, library_symbol, protected)


def _is_used_by(earlier: list[Library], candidate: Library, symbols: GlobalSymbols) -> bool:
    """Whether an earlier library needs a symbol of the candidate, but has no DT_NEEDED for it."""
    files = [library.file for library in earlier]
    if any(candidate.soname in file.dependencies for file in files):
        return False
    offered = (name for file in files for name in file.required_imports if name in candidate.file.exports)
    lacking = [name for name in offered if not any(name in file.exports for file in files)]
    return bool(len(lacking) > (symbols.defined & ~symbols.hidden)[symbols.find(lacking)].sum())
