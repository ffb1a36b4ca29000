"""Copy relocations: space in a program for the variables of shared libraries that it addresses directly."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, column
from larch_relax.elf import constants as elf
from larch_relax.linker.resolve.linkage import Linkage
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import MAX_SECTION_SIZE
from larch_relax.linker.resolve.synthetic import Made

if TYPE_CHECKING:
    from larch_relax.linker.load.libraries import SharedLibrary

MAX_COPY_ALIGNMENT = 1 << 16


class Extent(NamedTuple):
    size: int = 0
    align: int = 1


class Copies(NamedTuple):
    symbols: Column
    """Those that have a copy relocation."""
    section: Column
    offset: Column
    """For each symbol, where its copy is. A library's other names for the variable lead there too."""
    extents: dict[Made, Extent]


def plan_copies(program: Program, linkage: Linkage, wanted: Mask) -> Copies:
    libraries = program.inputs.libraries

    def identity(symbol: int) -> tuple[int, int]:
        library = int(linkage.library[symbol])
        return library, int(libraries[library].symbols.value[linkage.library_symbol[symbol]])

    extents = {Made.COPIED_VARIABLES: Extent(), Made.COPIED_CONSTANTS: Extent()}
    copied, places = [], {}
    for symbol in np.flatnonzero(wanted).tolist():
        needs = _needs(libraries[linkage.library[symbol]], linkage.library_symbol[symbol])
        if needs and identity(symbol) not in places:
            home, (size, align) = needs
            start = extents[home].size + -extents[home].size % align
            places[identity(symbol)] = home, start
            extents[home] = Extent(start + size, max(extents[home].align, align))
            copied.append(symbol)
    section, offset = np.zeros((2, len(wanted)), np.int64)
    variables = linkage.imported & (program.symbols.type != elf.STT_TLS) & bool(copied)
    for symbol in np.flatnonzero(variables).tolist():
        section[symbol], offset[symbol] = places.get(identity(symbol), (0, 0))
    return Copies(column(copied), section, offset, extents)


def _needs(library: "SharedLibrary", index: int) -> tuple[Made, Extent] | None:
    """None if a copy would not work: the library would go on using a protected original."""
    symbols, sections = library.symbols, library.file.sections
    address, size, section = int(symbols.value[index]), int(symbols.size[index]), int(symbols.section[index])
    if section <= 0 or not 0 < size <= MAX_SECTION_SIZE or symbols.other[index] & 3 == elf.STV_PROTECTED:
        return None
    is_writable = (
        sections.flags[section] & elf.SHF_WRITE and library.file.section_names[section] != b".data.rel.ro"
    )
    limits = address | max(int(sections.align[section]), 1) | MAX_COPY_ALIGNMENT
    return Made.COPIED_VARIABLES if is_writable else Made.COPIED_CONSTANTS, Extent(size, limits & -limits)
