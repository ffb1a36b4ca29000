"""Relocations that stay in the output, under -r and --emit-relocs."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, Mask, column, rows_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import Section
from larch_relax.linker.layout import Layout
from larch_relax.linker.loader_tables import rela_table
from larch_relax.linker.relocs import Relocs
from larch_relax.linker.resolve import Program
from larch_relax.linker.symtab import SymbolTable
from larch_relax.linker.unloaded import tombstones
from larch_relax.relax.types import IS_DIFFERENCE


class Kept(NamedTuple):
    output: Column
    address: Column
    type: Column
    symbol: Column
    """An index in the output's table."""
    addend: Column


def concatenated(*tables: Relocs) -> Relocs:
    return Relocs(*(np.concatenate(members) for members in zip(*tables, strict=True)))


def carry_over(
    program: Program, layout: Layout, numbers: Column, table: SymbolTable, relocs: Relocs, gone: Mask
) -> Kept:
    """A section symbol becomes that of the output section. What names dropped code names no symbol."""
    addresses, output_of = layout.addresses, layout.plan.output_of
    symbol, addend = table.index_of(relocs.symbol), relocs.addend.copy()
    is_dead = gone[relocs.target] & (symbol == 0)
    rows = np.flatnonzero((relocs.symbol_type == elf.STT_SECTION) & ~is_dead)
    outputs = output_of[addresses.merged.holder[relocs.target[rows]]]
    starts = column([*(sign_extend(placed.address, 64) for placed in layout.placed), 0])
    symbol[rows] = np.append(numbers, 0)[outputs]
    addend[rows] += addresses.of(relocs.target[rows], relocs.value[rows]) - starts[outputs] * (
        symbol[rows] > 0
    )
    dead = take(relocs, is_dead)
    addend[is_dead] = np.where(
        IS_DIFFERENCE[dead.type], dead.value + dead.addend, tombstones(program)[dead.section]
    )
    return Kept(
        output_of[relocs.section],
        addresses.of(relocs.section, relocs.offset),
        column(relocs.type),
        symbol,
        addend,
    )


def relocation_sections(
    program: Program, layout: Layout, numbers: Column, kept: Kept, first_number: int
) -> dict[int, Section]:
    """By output. The symbol table must follow them."""
    layouts = program.sections.layouts
    kept = take(kept, numbers[kept.output] > 0)
    kept = take(kept, np.lexsort((kept.address, kept.output)))
    counts = np.bincount(kept.output, minlength=len(numbers))
    data = memoryview(rela_table(layouts, kept.address, kept.type, kept.symbol, kept.addend))
    bounds, outputs = running_total(counts) * layouts.rela.size, np.flatnonzero(counts)
    return {
        output: Section(
            b".rela" + layout.plan.outputs[output].name, elf.SHT_RELA, data[start:end],
            elf.SHF_INFO_LINK | layout.plan.outputs[output].flags & elf.SHF_GROUP, layouts.word_size,
            link=first_number + len(outputs), info=number, entry_size=layouts.rela.size,
        )
        for output, number, start, end in rows_of(outputs, numbers[outputs], bounds[outputs], bounds[outputs + 1])
    }  # fmt: skip
