"""Building the report."""

from collections import Counter

import numpy as np

from larch_relax.columns import Column, column, join, mask_of, number_distinct, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import as_text
from larch_relax.inspect.report.api import Report
from larch_relax.inspect.report.baseline import Baseline
from larch_relax.inspect.report.tables import (
    NO_ISLANDS,
    NO_WORD,
    FunctionTable,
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
from larch_relax.linker.report.functions import Functions, Nops
from larch_relax.linker.report.offset_map import find_stretches
from larch_relax.linker.report.outcomes import find_outcomes
from larch_relax.linker.script.values import MASK
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.got import plan_got
from larch_relax.relax.patching import read_words


def build_report(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    relaxation: Relaxation,
    baseline: Baseline | None,
) -> Report:
    link = _Tables(options, sections, symbols, relaxation)
    references, redirection = relaxation.references, relaxation.redirection
    unrelaxed_got = plan_got(options, symbols, references, redirection, relaxation.code.type)
    sites, symbol_names = link.sites()
    inputs = link.input_sections(link.members)
    outputs, names = link.output_sections(inputs), link.functions.names + list(map(as_text, symbol_names))
    island_table, island_names = link.islands(list(outputs), first_name=len(names))
    islands = relaxation.attempt.relaxed.islands
    return Report(
        program=options.output,
        demangles=options.demangle,
        outputs=list(outputs.values()),
        sections=inputs,
        folded=link.input_sections(link.folded),
        names=names + list(map(as_text, island_names)),
        function_table=link.function_table(),
        aliases=link.functions.aliases,
        outcomes=link.outcomes.outcomes,
        descriptions=link.outcomes.descriptions,
        site_table=take(sites, np.argsort(sites.address, kind="stable")),
        paddings=link.paddings(),
        stretches=find_stretches(link.sections, link.addresses, link.members, link.number_of),
        got_bytes_before=unrelaxed_got.section.size,
        got_bytes_after=relaxation.attempt.synthetic[Synthetic.GOT].size,
        island_table=island_table,
        far_calls=len(islands.call_rows) if islands else 0,
        baseline=baseline,
    )


class _Tables:
    """The report numbers the loaded input sections by address, and then those that --icf folded."""

    def __init__(
        self, options: Options, sections: InputSections, symbols: GlobalSymbols, relaxation: Relaxation
    ) -> None:
        self.sections, self.symbols, self.relaxation = sections, symbols, relaxation
        self.layout, self.addresses = (
            relaxation.attempt.relaxed.layout,
            relaxation.attempt.relaxed.layout.addresses,
        )
        self.outcomes = find_outcomes(options, relaxation.code, relaxation.attempt)
        members = np.flatnonzero(
            sections.live & sections.flagged(elf.SHF_ALLOC) & ~sections.is_synthetic & (sections.size > 0)
        )
        self.start = self.addresses.start[self.addresses.merged.leader]
        self.members = members[np.argsort(self.start[members], kind="stable")]
        self.folded = np.flatnonzero(sections.folded_into)
        listed = join([self.members, self.folded])
        self.number_of = np.zeros(len(sections), np.int64)
        self.number_of[listed] = np.arange(len(listed))
        aligns = relaxation.aligns
        with_sites = join([relaxation.references.relocs.section[: len(relaxation.code.type)], aligns.section])
        self.is_code = sections.flagged(elf.SHF_EXECINSTR) | mask_of(len(sections), with_sites)
        offsets = aligns.position - self.addresses.contents.start[aligns.section]
        self.nops = Nops(aligns.section, offsets, aligns.reserved)
        self.functions = Functions(sections, symbols, listed[self.is_code[listed]], self.nops)

    def sites(self) -> tuple[SiteTable, list[bytes]]:
        """Also gives the names of their symbols, which follow those of the functions."""
        code, results = self.relaxation.code, self.outcomes.results
        relocs = take(self.relaxation.references.relocs, results.row)
        positions = code.position[results.row, None] + column([0, 4])
        is_absent = np.arange(2) >= results.length[:, None]
        before = np.column_stack([code.word[results.row], code.next_word[results.row]])
        after = read_words(self.relaxation.patched.between(0, len(self.addresses.contents.data)), positions)
        firsts, symbol = number_distinct(relocs.symbol)
        table = SiteTable(
            section=self.number_of[relocs.section],
            offset=relocs.offset,
            address=self.addresses.of(relocs.section, relocs.offset),
            function=self.functions.at(relocs.section, relocs.offset),
            symbol=len(self.functions.names) + symbol,
            target=self.functions.starting_at(relocs.target, relocs.value + relocs.addend),
            outcome=self.outcomes.outcome,
            excess=results.excess,
            before=np.where(is_absent, NO_WORD, before),
            after=np.where(is_absent | self.addresses.cuts.is_deleted(positions), NO_WORD, after),
        )
        return table, self.symbols.names_of(self.sections, relocs.symbol[firsts])

    def paddings(self) -> PaddingTable:
        paddings, offsets = self.relaxation.aligns, self.nops.offset
        return PaddingTable(
            section=self.number_of[paddings.section],
            offset=offsets,
            address=self.addresses.of(paddings.section, offsets),
            function=self.functions.at(paddings.section, offsets + paddings.reserved),
            boundary=paddings.boundary,
            max_bytes=paddings.max_bytes,
            reserved=paddings.reserved,
            kept=self.addresses.kept_padding,
            dropped=paddings.dropped,
        )

    def function_table(self) -> FunctionTable:
        functions = self.functions
        homes = self.sections.after_folding(functions.section)
        is_folded = homes != functions.section
        is_first = np.diff(functions.section, prepend=-1) != 0
        # NOPs at the very start of a section are its first function's.
        in_copy = np.maximum(
            functions.at(homes, functions.offset),
            np.searchsorted(self.number_of[functions.section], self.number_of[homes]),
        )
        return FunctionTable(
            section=self.number_of[functions.section],
            address=self.addresses.of(homes, functions.offset),
            input_bytes=functions.size - functions.reserved * is_folded,
            gap_bytes=self._gaps()[functions.section] * is_first,
            folded_into=np.where(is_folded, in_copy, -1),
        )

    def _gaps(self) -> Column:
        """In front of each section. What a script adds beyond the alignment is not counted."""
        plan, start, size = self.layout.plan, self.addresses.start, self.addresses.size
        order = plan.runs.items
        order = order[size[order] > 0]
        before, behind = order[:-1], order[1:]
        ends, gaps = start[before] + size[before], np.zeros(len(self.sections), np.int64)
        is_neighbour = plan.output_of[before] == plan.output_of[behind]
        gaps[behind] = np.clip(start[behind] - ends, 0, -ends % self.sections.align[behind]) * is_neighbour
        return gaps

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

    def input_sections(self, ids: Column) -> list[InputSection]:
        sections, merged, homes = self.sections, self.addresses.merged, self.sections.after_folding(ids)
        size_after: Column = np.where(merged.base < 0, self.addresses.size, sections.size)
        outputs = list(map(as_text, self.layout.plan.names))
        places = (self.layout.plan.output_of[merged.leader[homes]], self.start[homes])
        return [
            InputSection(
                sections.file_name(row), as_text(sections.names[row]), outputs[output], start & MASK, *rest
            )
            for row, output, start, *rest in rows_of(
                ids, *places, sections.size[ids], size_after[ids] * (ids == homes), self.is_code[ids]
            )
        ]

    def output_sections(self, inputs: list[InputSection]) -> dict[int, OutputSection]:
        """By their numbers in the layout."""
        code: dict[str, list[InputSection]] = {}
        for section in inputs:
            code.setdefault(section.output, []).extend([section] if section.is_code else [])
        islands = self.relaxation.attempt.relaxed.islands
        island_bytes: Counter[int] = Counter()
        for pool, contents in islands.pools.items() if islands else ():
            island_bytes[int(self.layout.plan.output_of[pool])] += contents.size
        described = {}
        for output in self.layout.plan.rows():
            number, name = output.number, as_text(output.name)
            placed = self.layout.placements.of(number)
            if placed.size and (code.get(name) or output.flags & elf.SHF_EXECINSTR or island_bytes[number]):
                own = code.pop(name, [])
                before, after = sum(item.size_before for item in own), sum(item.size_after for item in own)
                described[number] = OutputSection(
                    name,
                    placed.address,
                    placed.size,
                    before,
                    before - after,
                    placed.size - after,
                    island_bytes[number],
                )
        return described
