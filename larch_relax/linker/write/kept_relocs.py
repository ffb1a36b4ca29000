"""Relocations that stay in the output, under -r and --emit-relocs."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, column, rows_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import Section
from larch_relax.linker.indirect.loader_tables import rela_table
from larch_relax.linker.select.relocs import Relocs
from larch_relax.linker.write.symbol_records import Encoder
from larch_relax.linker.write.symtab import SymbolTable
from larch_relax.linker.write.unloaded import tombstones
from larch_relax.relax.types import IS_DIFFERENCE


class Kept(NamedTuple):
    output: Column
    address: Column
    type: Column
    symbol: Column
    """An index in the output's table."""
    addend: Column


def concatenated(*tables: Relocs) -> Relocs:
    return Relocs._make(np.concatenate(members) for members in zip(*tables, strict=True))


def carry_over(encoder: Encoder, table: SymbolTable, relocs: Relocs, gone: Mask) -> Kept:
    """A section symbol becomes that of the output section. What names dropped code names no symbol."""
    addresses, output_of = encoder.layout.addresses, encoder.layout.plan.output_of
    symbol, addend = table.index_of(relocs.symbol), relocs.addend.copy()
    is_dead = gone[relocs.target] & (symbol == 0)
    rows = np.flatnonzero((relocs.symbol_type == elf.STT_SECTION) & ~is_dead)
    outputs = output_of[addresses.merged.holder[relocs.target[rows]]]
    symbol[rows] = np.append(encoder.numbers, 0)[outputs]
    starts = np.append(encoder.layout.output_starts, 0)[outputs] * (symbol[rows] > 0)
    addend[rows] += addresses.of(relocs.target[rows], relocs.value[rows]) - starts

    dead = take(relocs, is_dead)
    as_written, tombstone = dead.value + dead.addend, tombstones(encoder.program)[dead.section]
    addend[is_dead] = np.where(IS_DIFFERENCE[dead.type], as_written, tombstone)
    places = addresses.of(relocs.section, relocs.offset)
    return Kept(output_of[relocs.section], places, column(relocs.type), symbol, addend)


def relocation_sections(encoder: Encoder, kept: Kept, first_number: int) -> dict[int, Section]:
    """By output. The symbol table must follow them."""
    layouts, numbers, outputs = encoder.program.sections.layouts, encoder.numbers, encoder.layout.plan.outputs
    kept = take(kept, numbers[kept.output] > 0)
    kept = take(kept, np.lexsort((kept.address, kept.output)))
    counts = np.bincount(kept.output, minlength=len(numbers))
    data = memoryview(rela_table(layouts, kept.address, kept.type, kept.symbol, kept.addend))
    bounds, relocated = running_total(counts) * layouts.rela.size, np.flatnonzero(counts)
    return {
        output: Section(
            name=b".rela" + outputs[output].name,
            type=elf.SHT_RELA,
            data=data[start:end],
            flags=elf.SHF_INFO_LINK | outputs[output].flags & elf.SHF_GROUP,
            align=layouts.word_size,
            link=first_number + len(relocated),
            info=number,
            entry_size=layouts.rela.size,
        )
        for output, number, start, end in rows_of(
            relocated, numbers[relocated], bounds[relocated], bounds[relocated + 1]
        )
    }
