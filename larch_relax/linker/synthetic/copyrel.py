"""Copy relocations: space in a program for the variables of shared libraries that it addresses directly."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, column
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import MAX_SECTION_SIZE
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.layout.symbol_values import OutputSymbols, global_symbols
from larch_relax.linker.section_ids import COMMON, Synthetic
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.dynrel import DynamicRelocs, words_at
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections
from larch_relax.tuples import NamedTuple

MAX_COPY_ALIGNMENT = 1 << 16


class CopyRelocs(NamedTuple):
    relocs: DynamicRelocs
    section: Column
    offset: Column
    """For each symbol, where its copy is. The library's other names for the variable lead there too."""
    sections: SyntheticSections


def plan_copy_relocs(symbols: GlobalSymbols, imports: Imports, wanted: Mask) -> CopyRelocs:
    def original(symbol: int) -> tuple[SharedFile, int]:
        file = imports.libraries[imports.library[symbol]].file
        return file, int(file.dynamic_symbols.value[imports.library_symbol[symbol]])

    sections: SyntheticSections = dict.fromkeys(
        (Synthetic.COPYREL, Synthetic.COPYREL_RELRO), SyntheticSection(0)
    )
    # Code that had the variable as a common symbol counts on that size and alignment too.
    entries, (common_size, common_align) = symbols.entries, np.zeros((2, len(wanted)), np.int64)
    commons = np.flatnonzero(entries.section == COMMON)
    np.maximum.at(common_size, symbols.of_entry[commons], entries.size[commons])
    np.maximum.at(common_align, symbols.of_entry[commons], entries.value[commons])
    copied, places = [], {}
    for symbol in np.flatnonzero(wanted).tolist():
        space = _space_for(original(symbol)[0], imports.library_symbol[symbol])
        if space and original(symbol) not in places:
            home, size, align = space
            size = max(size, min(int(common_size[symbol]), MAX_SECTION_SIZE))
            limits = int(common_align[symbol] or 1) | MAX_COPY_ALIGNMENT
            align = max(align, limits & -limits)
            start = sections[home].size + -sections[home].size % align
            places[original(symbol)] = home, start
            sections[home] = SyntheticSection(start + size, align=max(sections[home].align, align))
            copied.append(symbol)
    section, offset = np.zeros((2, len(wanted)), np.int64)
    for symbol in np.flatnonzero(imports.imported & (symbols.type != elf.STT_TLS) & bool(copied)).tolist():
        section[symbol], offset[symbol] = places.get(original(symbol), (0, 0))
    rows = column(copied)
    relocs = words_at(section[rows], offset[rows]).having(type=r.COPY.number, symbol=rows)
    return CopyRelocs(relocs, section, offset, sections)


def _space_for(file: SharedFile, index: int) -> tuple[Synthetic, int, int] | None:
    """The section, size and alignment of a copy. None for what is no variable."""
    symbols, sections = file.dynamic_symbols, file.sections
    address, size, section = int(symbols.value[index]), int(symbols.size[index]), int(symbols.section[index])
    if section <= 0 or not 0 < size <= MAX_SECTION_SIZE:
        return None
    is_writable = sections.flags[section] & elf.SHF_WRITE and file.section_names[section] != b".data.rel.ro"
    limits = address | max(int(sections.align[section]), 1) | MAX_COPY_ALIGNMENT
    return Synthetic.COPYREL if is_writable else Synthetic.COPYREL_RELRO, size, limits & -limits


def define_copied_symbols(symbols: GlobalSymbols, imports: Imports, copies: CopyRelocs) -> OutputSymbols:
    """The global symbols as the output lists them: a variable that it copies is defined in it."""
    listed = global_symbols(symbols)
    for row in np.flatnonzero(copies.section).tolist():
        originals, index = (
            imports.libraries[imports.library[row]].file.dynamic_symbols,
            imports.library_symbol[row],
        )
        listed.section[row], listed.value[row] = copies.section[row], copies.offset[row]
        listed.size[row], listed.binding[row] = originals.size[index], originals.binding[index]
    return listed
