"""Building the report."""

import numpy as np

from larch_relax.columns import Column, column, join, mask_of, number_distinct, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.report.model import Report
from larch_relax.inspect.report.tables import NO_WORD, InputSection, OutputSection, PaddingTable, SiteTable
from larch_relax.linker.explain.functions import Functions
from larch_relax.linker.explain.outcomes import judge
from larch_relax.linker.explain.stretches import find_stretches
from larch_relax.linker.indirect.pointers import plan_pointers
from larch_relax.linker.resolve.sections import NO_FILE
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.script.values import MASK
from larch_relax.linker.select.references import kinds_of
from larch_relax.linker.shrink.attempt import Relaxed
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.relax.patching import read_words


def explain(prepared: Prepared, relaxed: Relaxed) -> Report:
    """The stage must be patched already."""
    link = _Link(prepared, relaxed)
    sites, symbol_names = link.sites()
    inputs = link.input_sections()
    return Report(
        outputs=link.output_sections(inputs),
        sections=inputs,
        names=[_text(name) for name in (*link.functions.names, *symbol_names)],
        outcomes=link.judgement.outcomes,
        descriptions=link.judgement.descriptions,
        site_table=take(sites, np.argsort(sites.address, kind="stable")),
        paddings=link.paddings(),
        stretches=find_stretches(link.sections, link.addresses, link.members, link.number_of),
        got_bytes_before=_got_size_without_transitions(prepared),
        got_bytes_after=relaxed.tables.sizes[Made.GOT],
    )


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _got_size_without_transitions(prepared: Prepared) -> int:
    relocs = prepared.stubs.relocs
    kinds = kinds_of(relocs, prepared.references.thread_local)
    return plan_pointers(prepared.program, prepared.stubs, relocs, kinds, prepared.constant).got_size


class _Link:
    """The report numbers the loaded input sections by address."""

    def __init__(self, prepared: Prepared, relaxed: Relaxed) -> None:
        self.prepared, self.layout, self.addresses = prepared, relaxed.layout, relaxed.layout.addresses
        self.sections = sections = prepared.program.sections
        self.judgement = judge(prepared, relaxed)
        self.functions = Functions(prepared.program, self.addresses.stage)
        is_input = sections.flagged(elf.SHF_ALLOC) & (sections.file != NO_FILE) & (sections.size > 0)
        members = np.flatnonzero(prepared.selection.live & is_input)
        self.start = self.addresses.start[self.addresses.merged.holder]
        self.members = members[np.argsort(self.start[members], kind="stable")]
        self.number_of = np.zeros(len(sections), np.int64)
        self.number_of[self.members] = np.arange(len(members))

    def sites(self) -> tuple[SiteTable, list[bytes]]:
        """Also gives the names of their symbols, which follow those of the functions."""
        code, verdicts = self.prepared.code, self.judgement.verdicts
        relocs = take(self.prepared.references.relocs, self.prepared.code_rows[verdicts.row])
        positions = code.position[verdicts.row, None] + column([0, 4])
        is_absent = np.arange(2) >= verdicts.length[:, None]
        before = np.column_stack([code.word[verdicts.row], code.next_word[verdicts.row]])
        after = read_words(self.addresses.stage.data, positions)
        firsts, symbol = number_distinct(relocs.symbol)
        table = SiteTable(
            section=self.number_of[relocs.section],
            offset=relocs.offset,
            address=self.addresses.of(relocs.section, relocs.offset),
            function=self.functions.at(relocs.section, positions[:, 0]),
            symbol=len(self.functions.names) + symbol,
            outcome=self.judgement.outcome,
            excess=verdicts.excess,
            before=np.where(is_absent, NO_WORD, before),
            after=np.where(is_absent | self.addresses.cuts.is_deleted(positions), NO_WORD, after),
        )
        return table, self.prepared.program.symbols.names_of(self.sections, relocs.symbol[firsts])

    def paddings(self) -> PaddingTable:
        paddings = self.prepared.paddings
        offsets = paddings.position - self.addresses.stage.start[paddings.section]
        return PaddingTable(
            section=self.number_of[paddings.section],
            offset=offsets,
            address=self.addresses.of(paddings.section, offsets),
            function=self.functions.at(paddings.section, paddings.position + paddings.reserved),
            boundary=paddings.boundary,
            max_bytes=paddings.max_bytes,
            reserved=paddings.reserved,
            kept=self.addresses.kept_padding,
        )

    def input_sections(self) -> list[InputSection]:
        sections, merged, prepared = self.sections, self.addresses.merged, self.prepared
        with_sites = join([prepared.references.relocs.section[prepared.code_rows], prepared.paddings.section])
        is_code = sections.flagged(elf.SHF_EXECINSTR) | mask_of(len(sections), with_sites)
        size_after: Column = np.where(merged.base < 0, self.addresses.size, sections.size)
        outputs = [_text(output.name) for output in self.layout.plan.outputs]
        facts = (self.layout.plan.output_of[merged.holder], self.start, sections.size, size_after, is_code)
        return [
            InputSection(
                sections.file_label(row), _text(sections.names[row]), outputs[output], start & MASK, *rest
            )
            for row, output, start, *rest in rows_of(
                self.members, *(values[self.members] for values in facts)
            )
        ]

    def output_sections(self, inputs: list[InputSection]) -> list[OutputSection]:
        code: dict[str, list[InputSection]] = {}
        for section in inputs:
            code.setdefault(section.output, []).extend([section] if section.is_code else [])
        described = []
        for output, placed in self.layout.outputs:
            name = _text(output.name)
            if placed.size and (code.get(name) or output.flags & elf.SHF_EXECINSTR):
                own = code.pop(name, [])
                before, after = sum(item.size_before for item in own), sum(item.size_after for item in own)
                described.append(
                    OutputSection(
                        name, placed.address, placed.size, before, before - after, placed.size - after
                    )
                )
        return described
