"""Writing a relocatable object: its groups, sections, relocations and symbols."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP_BYTES
from larch_relax.columns import (
    Column,
    Mask,
    Runs,
    column,
    join,
    join_tables,
    number_distinct,
    rows_of,
    starts_of,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import FileHeader, Section
from larch_relax.files import Buffer
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import read_entries
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.layout.symbol_values import SymbolEncoder, global_symbols
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.buffer import OutputBuffer
from larch_relax.linker.output.elf_file import SectionTable, write_with_sections
from larch_relax.linker.output.non_alloc import non_alloc_tables, read_non_alloc_relocs
from larch_relax.linker.output.rela import OutputRelocs, rela_sections, to_output_relocs
from larch_relax.linker.output.section_headers import describe_sections
from larch_relax.linker.output.symtab import ExtraSymbols, ListedGlobals, Symtab, build_symtab
from larch_relax.linker.relocatable.realign import Realignment, make_labels
from larch_relax.linker.relocs import Relocs
from larch_relax.linker.section_ids import COMMON
from larch_relax.linker.symbols.table import GlobalSymbols


def add_non_alloc_relocs(
    sections: InputSections, symbols: GlobalSymbols, buffer: OutputBuffer, alloc: Relocs
) -> Relocs:
    non_alloc = read_non_alloc_relocs(sections, symbols, non_alloc_tables(sections, buffer), buffer)
    return join_tables(Relocs, [alloc, non_alloc])


def write_object(
    options: Options,
    header: FileHeader,
    sections: InputSections,
    symbols: GlobalSymbols,
    layout: Layout,
    buffer: OutputBuffer,
    relocs: Relocs,
    realignment: Realignment,
) -> list[Buffer]:
    lead = realignment.lead
    for position, length in rows_of(buffer.position, lead, where=(lead > 0) & (buffer.position > 0)):
        buffer.view[position - length : position] = NOP_BYTES * (length // 4)
    groups = _Groups(sections, symbols, layout)
    encoder = SymbolEncoder(options, symbols, layout, first_index=1 + len(groups))
    first_rela, labels = (
        1 + len(groups) + len(layout.header_order),
        make_labels(sections, relocs, realignment),
    )

    is_listed = _listed_globals(options, sections, symbols, relocs, groups.signatures)
    listed = ListedGlobals(global_symbols(symbols), is_listed, made_local=symbols.mask([]))
    label_names = [b".Lplace%d" % number for number in range(len(labels.symbols.section))]
    extras = ExtraSymbols(
        join([relocs.symbol, groups.signatures]), first_rela - 1, labels.symbols, label_names
    )
    symtab = build_symtab(sections, symbols, listed, encoder, extras)
    groups.house_signatures(symtab)

    kept, is_align = to_output_relocs(sections, encoder, symtab, relocs), relocs.type == r.ALIGN.number
    kept.symbol[labels.rows], kept.addend[labels.rows] = symtab.first_label + labels.numbers, labels.addends
    # The addend of R_LARCH_ALIGN is no offset, whatever its symbol.
    kept.addend[is_align] = relocs.addend[is_align]
    relocated, tables = rela_sections(
        encoder, join_tables(OutputRelocs, [_new_aligns(layout, lead), kept]), first_rela
    )
    described = [
        groups.as_sections(encoder.indices, symtab, relocated, first_rela),
        *describe_sections(options, sections, {}, layout, buffer, 1 + len(groups)),
        tables,
        *symtab.as_sections(sections.layouts, first_rela + len(relocated)),
    ]
    if options.executable_stack is not None:
        flags = elf.SHF_EXECINSTR * options.executable_stack
        described.append(SectionTable.of(Section(b".note.GNU-stack", elf.SHT_PROGBITS, flags=flags)))
    return write_with_sections(sections.layouts, header, described)


def _listed_globals(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    relocs: Relocs,
    signatures: Column,
) -> Mask:
    """A symbol of a dropped section would be undefined, and debug data that names it would fail the link."""
    is_common = symbols.section == COMMON
    is_dropped = sections.dead[symbols.section] & ~is_common
    is_listed: Mask = (symbols.referenced | symbols.defined) & ~is_dropped
    if options.gc_sections and symbols.is_root.any():
        is_listed &= symbols.defined & ~is_common | symbols.mask(symbols.rows(relocs.symbol))
    used = relocs.symbol[sections.flagged(elf.SHF_ALLOC)[relocs.section]]
    return is_listed | symbols.is_root | symbols.mask(symbols.rows(join([used, signatures])))


def _new_aligns(layout: Layout, lead: Column) -> OutputRelocs:
    ids = np.flatnonzero(lead)
    places, types = layout.addresses.start[ids] - lead[ids], np.full(len(ids), r.ALIGN.number)
    return OutputRelocs(layout.plan.output_of[ids], places, types, np.zeros_like(ids), lead[ids])


class _Groups:
    """The section groups that still have a member in the output."""

    def __init__(self, sections: InputSections, symbols: GlobalSymbols, layout: Layout) -> None:
        self.output_of = layout.plan.output_of
        members = np.flatnonzero((sections.group > 0) & (self.output_of >= 0))
        firsts, numbers = number_distinct(sections.group[members])
        groups = sections.group[members[firsts]]
        self.owners, self.outputs = numbers, self.output_of[members]
        """For each member: its group's number, and its output section."""
        words = np.frombuffer(sections.joined_contents(groups), "<u4")
        self.flags = column(words[starts_of(sections.size[groups] // 4)])
        self.entries = read_entries(sections, Runs.of(sections.file[groups]), sections.info[groups])
        _, self.signatures, _ = symbols.keys_of(Runs.of(sections.file[groups]), sections.info[groups])
        self.holds_signature = sections.type[self.entries.section] == elf.SHT_GROUP

    def __len__(self) -> int:
        return len(self.flags)

    def house_signatures(self, symtab: Symtab) -> None:
        """An assembler defines a signature that is no other symbol in the group's own section."""
        numbers = 1 + np.flatnonzero(self.holds_signature)
        rows = symtab.index_of(self.signatures[numbers - 1])
        numbers, rows = numbers[rows > 0], rows[rows > 0]
        symtab.section_indices[rows] = numbers
        symtab.records["st_shndx"][rows] = np.where(numbers < elf.SHN_LORESERVE, numbers, elf.SHN_XINDEX)

    def as_sections(
        self, indices: Column, symtab: Symtab, relocated: Column, first_rela: int
    ) -> SectionTable:
        rela_of = np.zeros(len(indices), np.int64)
        rela_of[relocated] = first_rela + np.arange(len(relocated))
        tables = rela_of[self.outputs]
        # A group lists its flags, its sections, and then their relocation tables.
        owners = join([np.arange(len(self)), self.owners, self.owners[tables > 0]])
        words = join([self.flags, indices[self.outputs], tables[tables > 0]])[
            np.argsort(owners, kind="stable")
        ]
        data, sizes = words.astype("<u4").tobytes(), 4 * np.bincount(owners)
        is_section = self.entries.record["st_info"] & 0xF == elf.STT_SECTION
        section_symbols = np.append(indices, 0)[self.output_of[self.entries.section]]
        signatures = np.where(is_section, section_symbols, symtab.index_of(self.signatures))
        return SectionTable(
            names=[b".group"] * len(self),
            data=data,
            start=starts_of(sizes),
            size=sizes,
            type=elf.SHT_GROUP,
            align=4,
            link=first_rela + len(relocated),
            info=signatures,
            entry_size=4,
        )
