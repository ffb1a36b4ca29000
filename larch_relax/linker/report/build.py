"""Building the report."""

import numpy as np

from larch_relax.columns import Column, column, join, mask_of, number_distinct, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import as_text
from larch_relax.inspect.report.model import Report
from larch_relax.inspect.report.tables import (
    NO_ISLANDS,
    NO_WORD,
    InputSection,
    IslandTable,
    OutputSection,
    PaddingTable,
    SiteTable,
)
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.relaxation import Relaxation
from larch_relax.linker.relocate import target_values
from larch_relax.linker.report.functions import Functions
from larch_relax.linker.report.offset_map import find_stretches
from larch_relax.linker.report.outcomes import find_outcomes
from larch_relax.linker.script.values import MASK
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.got import plan_got
from larch_relax.relax.patching import read_words


def build_report(
    options: Options, sections: InputSections, symbols: GlobalSymbols, relaxation: Relaxation
) -> Report:
    link = _Tables(options, sections, symbols, relaxation)
    references, redirection = relaxation.references, relaxation.redirection
    unrelaxed_got = plan_got(options, symbols, references, redirection, relaxation.code.type)
    sites, symbol_names = link.sites()
    inputs = link.input_sections()
    outputs, names = link.output_sections(inputs), [*link.functions.names, *symbol_names]
    island_table, island_names = link.islands(list(outputs), first_name=len(names))
    islands = relaxation.attempt.relaxed.islands
    return Report(
        outputs=list(outputs.values()),
        sections=inputs,
        names=[as_text(name) for name in (*names, *island_names)],
        outcomes=link.outcomes.outcomes,
        descriptions=link.outcomes.descriptions,
        site_table=take(sites, np.argsort(sites.address, kind="stable")),
        paddings=link.paddings(),
        stretches=find_stretches(link.sections, link.addresses, link.members, link.number_of),
        got_bytes_before=unrelaxed_got.section.size,
        got_bytes_after=relaxation.attempt.synthetic[Synthetic.GOT].size,
        island_table=island_table,
        far_calls=len(islands.call_rows) if islands else 0,
        island_bytes=sum(pool.size for pool in islands.pools.values()) if islands else 0,
    )


class _Tables:
    """The report numbers the loaded input sections by address."""

    def __init__(
        self, options: Options, sections: InputSections, symbols: GlobalSymbols, relaxation: Relaxation
    ) -> None:
        self.sections, self.symbols, self.relaxation = sections, symbols, relaxation
        self.layout, self.addresses = (
            relaxation.attempt.relaxed.layout,
            relaxation.attempt.relaxed.layout.addresses,
        )
        self.outcomes = find_outcomes(options, relaxation.code, relaxation.attempt)
        self.functions = Functions(sections, symbols, self.addresses.contents)
        members = np.flatnonzero(
            sections.live & sections.flagged(elf.SHF_ALLOC) & ~sections.is_synthetic & (sections.size > 0)
        )
        self.start = self.addresses.start[self.addresses.merged.leader]
        self.members = members[np.argsort(self.start[members], kind="stable")]
        self.number_of = np.zeros(len(sections), np.int64)
        self.number_of[self.members] = np.arange(len(members))

    def sites(self) -> tuple[SiteTable, list[bytes]]:
        """Also gives the names of their symbols, which follow those of the functions."""
        code, results = self.relaxation.code, self.outcomes.results
        relocs = take(self.relaxation.references.relocs, results.row)
        positions = code.position[results.row, None] + column([0, 4])
        is_absent = np.arange(2) >= results.length[:, None]
        before = np.column_stack([code.word[results.row], code.next_word[results.row]])
        after = read_words(self.relaxation.patched, positions)
        firsts, symbol = number_distinct(relocs.symbol)
        table = SiteTable(
            section=self.number_of[relocs.section],
            offset=relocs.offset,
            address=self.addresses.of(relocs.section, relocs.offset),
            function=self.functions.at(relocs.section, positions[:, 0]),
            symbol=len(self.functions.names) + symbol,
            outcome=self.outcomes.outcome,
            excess=results.excess,
            before=np.where(is_absent, NO_WORD, before),
            after=np.where(is_absent | self.addresses.cuts.is_deleted(positions), NO_WORD, after),
        )
        return table, self.symbols.names_of(self.sections, relocs.symbol[firsts])

    def paddings(self) -> PaddingTable:
        paddings = self.relaxation.aligns
        offsets = paddings.position - self.addresses.contents.start[paddings.section]
        return PaddingTable(
            section=self.number_of[paddings.section],
            offset=offsets,
            address=self.addresses.of(paddings.section, offsets),
            function=self.functions.at(paddings.section, paddings.position + paddings.reserved),
            boundary=paddings.boundary,
            max_bytes=paddings.max_bytes,
            reserved=paddings.reserved,
            kept=self.addresses.kept_padding,
            dropped=paddings.dropped,
        )

    def islands(self, outputs: list[int], first_name: int) -> tuple[IslandTable, list[bytes]]:
        """`outputs` are the numbers of the output sections in the report. Also gives the targets' names."""
        relaxed, references = self.relaxation.attempt.relaxed, self.relaxation.references
        if not (islands := relaxed.islands):
            return NO_ISLANDS, []
        jumps = islands.jumps(take(self.relaxation.redirection.relocs, islands.row))
        table = IslandTable(
            address=self.addresses.of(islands.section, islands.offset),
            output=np.searchsorted(outputs, self.layout.plan.output_of[islands.section]),
            symbol=first_name + np.arange(len(islands.row)),
            jumps_to=target_values(self.layout, jumps),
            calls=islands.call_counts(),
        )
        by_address = np.argsort(table.address, kind="stable")
        return take(table, by_address), islands.names(self.symbols, references.relocs)

    def input_sections(self) -> list[InputSection]:
        sections, merged, relaxation = self.sections, self.addresses.merged, self.relaxation
        with_sites = join(
            [relaxation.references.relocs.section[: len(relaxation.code.type)], relaxation.aligns.section]
        )
        is_code = sections.flagged(elf.SHF_EXECINSTR) | mask_of(len(sections), with_sites)
        size_after: Column = np.where(merged.base < 0, self.addresses.size, sections.size)
        outputs = [as_text(output.name) for output in self.layout.plan.outputs]
        facts = (self.layout.plan.output_of[merged.leader], self.start, sections.size, size_after, is_code)
        return [
            InputSection(
                sections.file_name(row), as_text(sections.names[row]), outputs[output], start & MASK, *rest
            )
            for row, output, start, *rest in rows_of(
                self.members, *(values[self.members] for values in facts)
            )
        ]

    def output_sections(self, inputs: list[InputSection]) -> dict[int, OutputSection]:
        """By their numbers in the layout."""
        code: dict[str, list[InputSection]] = {}
        for section in inputs:
            code.setdefault(section.output, []).extend([section] if section.is_code else [])
        described = {}
        for number, (output, placed) in enumerate(self.layout.outputs):
            name = as_text(output.name)
            if placed.size and (code.get(name) or output.flags & elf.SHF_EXECINSTR):
                own = code.pop(name, [])
                before, after = sum(item.size_before for item in own), sum(item.size_after for item in own)
                described[number] = OutputSection(
                    name, placed.address, placed.size, before, before - after, placed.size - after
                )
        return described
