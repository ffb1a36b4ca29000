"""Copy relocations: space in a program for the variables of shared libraries that it addresses directly."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    first_rows,
    flatnonzero,
    number_distinct,
    rows_of,
    split_by,
)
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
_HOMES = (Synthetic.COPYREL, Synthetic.COPYREL_RELRO)


class CopyRelocs(NamedTuple):
    relocs: DynamicRelocs
    section: Column
    offset: Column
    """For each symbol, where its copy is. The library's other names for the variable lead there too."""
    sections: SyntheticSections


class _Originals(NamedTuple):
    """What the libraries say of some imported symbols."""

    address: Column
    size: Column
    binding: Column
    align: Column
    home: Column
    """The section for a copy. 0 for what is no variable."""


def plan_copy_relocs(symbols: GlobalSymbols, imports: Imports, wanted: Mask) -> CopyRelocs:
    sections: SyntheticSections = dict.fromkeys(_HOMES, SyntheticSection(0))
    if not wanted.any():
        nowhere = np.zeros(len(wanted), np.int64)
        return CopyRelocs(words_at(NO_ROWS, NO_ROWS), nowhere, nowhere, sections)
    rows = flatnonzero(imports.imported & (wanted | (symbols.type != elf.STT_TLS)))
    originals = _read_originals(imports, rows)
    # A variable is a library and an address in it.
    variable = number_distinct(
        number_distinct(originals.address)[1] * len(imports.libraries) + imports.library[rows]
    )[1]
    asked = flatnonzero(wanted[rows] & (originals.home != 0))
    asked = asked[first_rows(variable[asked], len(rows)) == np.arange(len(asked))]
    copied, home = rows[asked], originals.home[asked]

    # Code that had the variable as a common symbol counts on that size and alignment too.
    entries, (common_size, common_align) = symbols.entries, np.zeros((2, len(wanted)), np.int64)
    commons = flatnonzero(entries.section == COMMON)
    np.maximum.at(common_size, symbols.of_entry[commons], entries.size[commons])
    np.maximum.at(common_align, symbols.of_entry[commons], entries.value[commons])
    size = np.maximum(originals.size[asked], np.minimum(common_size[copied], MAX_SECTION_SIZE))
    align = np.maximum(originals.align[asked], _boundary(np.maximum(common_align[copied], 1)))
    ends, starts = dict.fromkeys(_HOMES, 0), []
    for own, length, boundary in rows_of(home, size, align):
        starts.append(ends[own] + -ends[own] % boundary)
        ends[own] = starts[-1] + length
    for own, end in ends.items():
        sections[own] = SyntheticSection(end, align=int(align[home == own].max(initial=1)))

    places, (section, offset) = np.zeros((2, len(rows)), np.int64), np.zeros((2, len(wanted)), np.int64)
    places[:, variable[asked]] = home, starts
    section[rows], offset[rows] = places[:, variable]
    relocs = words_at(section[copied], offset[copied]).having(type=r.COPY.number, symbol=copied)
    return CopyRelocs(relocs, section, offset, sections)


def _read_originals(imports: Imports, rows: Column) -> _Originals:
    originals = _Originals._make(np.zeros((len(_Originals._fields), len(rows)), np.int64))
    by_library = split_by(imports.library[rows], np.arange(len(rows)), len(imports.libraries))
    for library, own in zip(imports.libraries, by_library, strict=True):
        if len(own):
            found = _describe(library.file, imports.library_symbol[rows[own]])
            for member, values in zip(originals, found, strict=True):
                member[own] = values
    return originals


def _describe(file: SharedFile, indices: Column) -> _Originals:
    symbols, sections = file.dynamic_symbols, file.sections
    address, size = symbols.value[indices], symbols.size[indices]
    section = np.maximum(symbols.section[indices], 0)
    is_writable = sections.flagged(elf.SHF_WRITE) & [name != b".data.rel.ro" for name in file.section_names]
    home = np.where(is_writable[section], *_HOMES) * ((section > 0) & (size > 0) & (size <= MAX_SECTION_SIZE))
    align = _boundary(address | np.maximum(sections.align[section], 1))
    return _Originals(address, size, symbols.binding[indices], align, home)


def _boundary(multiples: Column) -> Column:
    """The largest alignment that each is a multiple of."""
    limits = multiples | MAX_COPY_ALIGNMENT
    return limits & -limits


def define_copied_symbols(symbols: GlobalSymbols, imports: Imports, copies: CopyRelocs) -> OutputSymbols:
    """The global symbols as the output lists them: a variable that it copies is defined in it."""
    if len(rows := flatnonzero(copies.section)):
        originals = _read_originals(imports, rows)
        symbols = symbols.updated(
            rows,
            section=copies.section[rows],
            value=copies.offset[rows],
            size=originals.size,
            binding=originals.binding,
        )
    return global_symbols(symbols)
