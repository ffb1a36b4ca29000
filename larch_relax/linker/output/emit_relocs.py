"""--emit-relocs: the relocations, with the types and offsets that hold after relaxation."""

from larch_relax.arch import relocations as r
from larch_relax.columns import join_tables, take
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.symbol_values import SymbolEncoder
from larch_relax.linker.output.buffer import OutputBuffer
from larch_relax.linker.output.elf_file import SectionTable
from larch_relax.linker.output.non_alloc import (
    code_descriptions,
    follow_folding,
    non_alloc_tables,
    read_non_alloc_relocs,
)
from larch_relax.linker.output.rela import rela_sections, to_output_relocs
from larch_relax.linker.output.symtab import ExtraSymbols, ListedGlobals, build_symtab
from larch_relax.linker.passes.live_relocs import References
from larch_relax.linker.relaxation import Relaxed
from larch_relax.linker.relocs import Relocs, fold_section_offsets
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import JIRL_LO12, TARGET, where

_IS_EMITTED = where(lambda row: row is not r.NONE and row.number in r.BY_NUMBER)
"""Leaves out R_LARCH_RELAX, R_LARCH_ALIGN and the internal types, whose values are constants."""


def emit_relocs(
    sections: InputSections,
    symbols: GlobalSymbols,
    listed: ListedGlobals,
    references: References,
    relaxed: Relaxed,
    labels: ExtraSymbols,
    encoder: SymbolEncoder,
    buffer: OutputBuffer,
) -> list[SectionTable]:
    """Gives the relocation tables, and then the symbol table."""
    non_alloc = read_non_alloc_relocs(sections, symbols, non_alloc_tables(sections, buffer), buffer)
    non_alloc = follow_folding(sections, non_alloc, code_descriptions(sections))
    relocs = join_tables(Relocs, [_alloc(references, relaxed), fold_section_offsets(sections, non_alloc)])
    count = int(encoder.indices.max(initial=0))
    symtab = build_symtab(
        sections, symbols, listed, encoder, labels._replace(keys=relocs.symbol, section_count=count)
    )
    relocated, tables = rela_sections(encoder, to_output_relocs(sections, encoder, symtab, relocs), count + 1)
    return [tables, *symtab.as_sections(sections.layouts, count + 1 + len(relocated))]


def _alloc(references: References, relaxed: Relaxed) -> Relocs:
    relocs = Relocs._make(member.copy() for member in references.relocs._replace(type=relaxed.relocs.type))
    relocs.type[relocs.type == JIRL_LO12.number] = r.PCALA_LO12.number
    pairs = take(references.pairs, TARGET[relocs.type[references.pairs.low]] == r.Target.PARTNER)
    relocs.symbol[pairs.low], relocs.addend[pairs.low], relocs.symbol_type[pairs.low] = (
        pairs.label,
        0,
        elf.STT_NOTYPE,
    )
    if islands := relaxed.islands:
        relocs = join_tables(Relocs, [islands.reroute(relocs), islands.jumps(take(relocs, islands.row))])
    return take(relocs, _IS_EMITTED[relocs.type])
