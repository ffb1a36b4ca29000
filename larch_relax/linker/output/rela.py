"""Relocations that stay in the output, under -r and --emit-relocs."""

import numpy as np

from larch_relax.columns import Column, column, flatnonzero, starts_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.rela import pack_rela
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.symbol_values import SymbolEncoder
from larch_relax.linker.output.elf_file import SectionTable
from larch_relax.linker.output.non_alloc import tombstones
from larch_relax.linker.output.symtab import Symtab
from larch_relax.linker.relocs import Relocs
from larch_relax.relax.types import IS_DIFFERENCE
from larch_relax.tuples import NamedTuple


class OutputRelocs(NamedTuple):
    output: Column
    address: Column
    type: Column
    symbol: Column
    """An index in the output's .symtab."""
    addend: Column


def to_output_relocs(
    sections: InputSections, encoder: SymbolEncoder, symtab: Symtab, relocs: Relocs
) -> OutputRelocs:
    """A section symbol becomes that of the output section. What names dead code names no symbol."""
    addresses, output_of = encoder.layout.addresses, encoder.layout.plan.output_of
    symbol, addend = symtab.index_of(relocs.symbol), relocs.addend.copy()
    symbol[sections.folded_into[relocs.target] > 0] = 0
    is_dead = sections.dead[relocs.target] & (symbol == 0)
    rows = flatnonzero((relocs.symbol_type == elf.STT_SECTION) & ~is_dead)
    outputs = output_of[addresses.merged.leader[relocs.target[rows]]]
    symbol[rows] = np.append(encoder.indices, 0)[outputs]
    starts = np.append(encoder.layout.placements.address, 0)[outputs] * (symbol[rows] > 0)
    addend[rows] += addresses.of(relocs.target[rows], relocs.value[rows]) - starts

    lost = take(relocs, is_dead)
    addend[is_dead] = np.where(
        IS_DIFFERENCE[lost.type], lost.value + lost.addend, tombstones(sections)[lost.section]
    )
    places = addresses.of(relocs.section, relocs.offset)
    return OutputRelocs(output_of[relocs.section], places, column(relocs.type), symbol, addend)


def rela_sections(
    encoder: SymbolEncoder, relocs: OutputRelocs, first_index: int
) -> tuple[Column, SectionTable]:
    """Also gives the output section that each is for. The symbol table must follow them."""
    layouts, indices, plan = encoder.layouts, encoder.indices, encoder.layout.plan
    order = np.lexsort((relocs.address, relocs.output))
    relocs = take(relocs, order[(indices > 0)[relocs.output[order]]])
    counts = np.bincount(relocs.output)
    relocated = flatnonzero(counts)
    sizes = counts[relocated] * layouts.rela.size
    return relocated, SectionTable(
        names=[b".rela" + plan.names[output] for output in relocated.data],
        data=pack_rela(layouts, relocs.address, relocs.type, relocs.symbol, relocs.addend),
        start=starts_of(sizes),
        size=sizes,
        type=elf.SHT_RELA,
        flags=elf.SHF_INFO_LINK | plan.flags[relocated] & elf.SHF_GROUP,
        align=layouts.word_size,
        link=first_index + len(relocated),
        info=indices[relocated],
        entry_size=layouts.rela.size,
    )
