"""Resolving undefined symbols against shared libraries, and deciding which libraries get a DT_NEEDED."""

import numpy as np

from larch_relax.columns import Column, Mask, column
from larch_relax.elf import constants as elf
from larch_relax.linker.input.shared import Library, SharedFile
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.tuples import NamedTuple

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
    is_missing = ~symbols.defined & (symbols.visibility == elf.STV_DEFAULT) & bool(libraries)
    missing = set(symbols.names_at(np.flatnonzero(is_missing)))
    versioned = set(symbols.names_at(symbols.versioned[is_missing[symbols.versioned]]))
    protected, earlier = symbols.mask([]), _Needs(symbols)
    for index, candidate in enumerate(libraries):
        file = candidate.file
        found = {name: file.exports[name] for name in (file.exports.keys() & missing) - versioned}
        found |= {name: hit for name in versioned & missing if (hit := file.find(name)) is not None}
        rows, hits = symbols.find(found), column(list(found.values()))
        if not candidate.as_needed or symbols.required[rows].any() or earlier.are_met_by(candidate):
            needed.append(index)
            library[rows], library_symbol[rows] = index, hits
            kinds = file.types[hits]
            types[rows] = np.where(kinds == elf.STT_GNU_IFUNC, elf.STT_FUNC, kinds)
            protected[rows] = file.is_protected[hits]
            missing.difference_update(found)
            earlier.add(file)
    return symbols._replace(type=types), Imports(libraries, needed, library, library_symbol, protected)


class _Needs:
    """What the libraries that are needed so far leave undefined."""

    def __init__(self, symbols: GlobalSymbols) -> None:
        self.symbols = symbols
        self.files: list[SharedFile] = []
        self.dependencies: set[bytes] = set()
        self.names: set[bytes] = set()

    def add(self, file: SharedFile) -> None:
        self.files.append(file)
        self.dependencies.update(file.dependencies)
        self.names.update(file.required_imports)

    def are_met_by(self, candidate: Library) -> bool:
        """Whether one of them needs a symbol of the candidate, but has no DT_NEEDED for it."""
        if candidate.soname in self.dependencies:
            return False
        offered, symbols = candidate.file.exports.keys() & self.names, self.symbols
        lacking = [name for name in offered if not any(name in file.exports for file in self.files)]
        return bool(
            lacking and len(lacking) > (symbols.defined & ~symbols.hidden)[symbols.find(lacking)].sum()
        )
