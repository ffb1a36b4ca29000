"""Writing the joined object: its groups, sections, relocations and symbols."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, Runs, column, join, mask_of, split_by
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import FileHeader, Section, write_elf
from larch_relax.files import Buffer
from larch_relax.linker.partial.drift import Drift, Labels, make_labels
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.entries import read_entries
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.select.relocs import Relocs
from larch_relax.linker.write.body import Body
from larch_relax.linker.write.headers import order_outputs, os_abi, output_sections
from larch_relax.linker.write.kept_relocs import Kept, carry_over, relocation_sections
from larch_relax.linker.write.symbol_records import Encoder, global_symbols
from larch_relax.linker.write.symtab import Extras, Globals, SymbolTable, build_symbol_table


def write_object(
    program: Program, layout: Layout, body: Body, relocs: Relocs, gone: Mask, drift: Drift
) -> list[Buffer]:
    layouts, groups = program.sections.layouts, _Groups(program, layout)
    order = order_outputs(layout, first_number=1 + len(groups))
    encoder, first_table = Encoder(program, layout, order.numbers), 1 + len(groups) + len(order.outputs)
    labels = make_labels(program.sections, relocs, drift)
    label_names = [b".Lplace%d" % number for number in range(len(labels.symbols.section))]
    extras = Extras(join([relocs.symbol, groups.signatures]), first_table - 1, labels.symbols, label_names)
    table = build_symbol_table(encoder, gone, _globals(program), extras)
    tables = relocation_sections(encoder, _kept(encoder, table, relocs, gone, drift, labels), first_table)
    sections = [
        *groups.as_sections(order.numbers, table, list(tables), first_table),
        *output_sections(program, layout, body, order, {}),
        *tables.values(),
        *table.as_sections(layouts, first_table + len(tables)),
        *_stack_note(program),
    ]
    return write_elf(layouts, FileHeader(program.flags, os_abi=os_abi(program)), sections)


def _globals(program: Program) -> Globals:
    symbols = program.symbols
    asked_for = mask_of(len(symbols), symbols.find(program.inputs.roots))
    listed = symbols.referenced | symbols.defined | asked_for
    return Globals(global_symbols(program), listed, made_local=np.zeros(len(symbols), bool))


def _kept(
    encoder: Encoder, table: SymbolTable, relocs: Relocs, gone: Mask, drift: Drift, labels: Labels
) -> Kept:
    kept = carry_over(encoder, table, relocs, gone)
    kept.symbol[labels.rows], kept.addend[labels.rows] = table.first_label + labels.numbers, labels.addends
    # A packed addend is no offset, whatever its symbol.
    is_align = relocs.type == r.ALIGN.number
    kept.addend[is_align] = relocs.addend[is_align]

    realigned, layout = np.flatnonzero(drift.lead), encoder.layout
    added = Kept(
        output=layout.plan.output_of[realigned],
        address=layout.addresses.start[realigned] - drift.lead[realigned],
        type=np.full(len(realigned), r.ALIGN.number),
        symbol=np.zeros_like(realigned),
        addend=drift.lead[realigned],
    )
    return Kept._make(map(join, zip(added, kept, strict=True)))


class _Groups:
    """Those that still have a section."""

    def __init__(self, program: Program, layout: Layout) -> None:
        sections, groups, self.output_of = program.sections, program.groups, layout.plan.output_of
        members = np.flatnonzero((groups.group_of >= 0) & (self.output_of >= 0))
        outputs = split_by(groups.group_of[members], self.output_of[members], len(groups.headers))
        surviving = np.flatnonzero(column([len(found) for found in outputs]))
        self.outputs: list[list[int]] = [outputs[group].tolist() for group in surviving.tolist()]
        self.flags: list[int] = groups.flags[surviving].tolist()
        files, indices = sections.file[groups.headers[surviving]], sections.info[groups.headers[surviving]]
        self.entries = read_entries(sections, Runs.of(files), indices)
        _, self.signatures, _ = program.symbols.keys_of(Runs.of(files), indices)

    def __len__(self) -> int:
        return len(self.outputs)

    def as_sections(
        self, numbers: Column, table: SymbolTable, relocated: list[int], first_table: int
    ) -> list[Section]:
        table_of = {output: first_table + position for position, output in enumerate(relocated)}
        is_section = self.entries.record["st_info"] & 0xF == elf.STT_SECTION
        section_symbols = np.append(numbers, 0)[self.output_of[self.entries.section]]
        signatures = np.where(is_section, section_symbols, table.index_of(self.signatures)).tolist()
        template = Section(b".group", elf.SHT_GROUP, align=4, link=first_table + len(relocated), entry_size=4)
        sections = []
        for flags, outputs, signature in zip(self.flags, self.outputs, signatures, strict=True):
            words = [
                flags,
                *numbers[outputs],
                *(table_of[output] for output in outputs if output in table_of),
            ]
            sections.append(template._replace(data=np.array(words, "<u4").tobytes(), info=signature))
        return sections


def _stack_note(program: Program) -> list[Section]:
    if b".note.GNU-stack" not in program.sections.by_name and program.options.executable_stack is None:
        return []
    return [Section(b".note.GNU-stack", elf.SHT_PROGBITS, flags=elf.SHF_EXECINSTR * program.executable_stack)]
