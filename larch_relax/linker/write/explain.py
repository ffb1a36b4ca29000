"""Building the report of a finished link."""

import numpy as np

from larch_relax.columns import Column, column, join, number_distinct, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.report.model import Report
from larch_relax.inspect.report.tables import (
    NO_WORD,
    InputSection,
    OutputSection,
    PaddingTable,
    SiteTable,
    Stretches,
)
from larch_relax.linker.indirect.pointers import plan_pointers
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.entries import entry_names
from larch_relax.linker.resolve.sections import NO_FILE
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.script.values import MASK
from larch_relax.linker.select.references import kinds_of
from larch_relax.linker.shrink.attempt import Relaxed
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.linker.write.outcomes import judge
from larch_relax.linker.write.symtab import named_local_keys
from larch_relax.relax.patching import read_words


def explain(prepared: Prepared, relaxed: Relaxed) -> Report:
    layout, stage = relaxed.layout, prepared.selection.stage
    members = _loaded_inputs(prepared, layout)
    number_of = np.zeros(len(stage.start), np.int64)
    number_of[members] = np.arange(len(members))
    functions = _Functions(prepared)
    verdicts, outcome, outcomes, descriptions = judge(prepared, relaxed)

    relocs = take(prepared.references.relocs, prepared.code_rows[verdicts.row])
    positions = prepared.code.position[verdicts.row, None] + column([0, 4])
    absent = np.arange(2) >= verdicts.length[:, None]
    before = np.column_stack([prepared.code.word[verdicts.row], prepared.code.next_word[verdicts.row]])
    after = np.where(
        absent | layout.addresses.cuts.is_deleted(positions), NO_WORD, read_words(stage.data, positions)
    )
    firsts, symbol = number_distinct(relocs.symbol)
    names = [
        *functions.names,
        *prepared.program.symbols.names_of(prepared.program.sections, relocs.symbol[firsts]),
    ]
    sites = SiteTable(
        section=number_of[relocs.section],
        offset=relocs.offset,
        address=layout.addresses.of(relocs.section, relocs.offset),
        function=functions.at(relocs.section, positions[:, 0]),
        symbol=len(functions.names) + symbol,
        outcome=outcome,
        excess=verdicts.excess,
        before=np.where(absent, NO_WORD, before),
        after=after,
    )

    paddings, offsets = prepared.paddings, prepared.paddings.position - stage.start[prepared.paddings.section]
    padding_table = PaddingTable(
        section=number_of[paddings.section],
        offset=offsets,
        address=layout.addresses.of(paddings.section, offsets),
        function=functions.at(paddings.section, paddings.position + paddings.reserved),
        boundary=paddings.boundary,
        max_bytes=paddings.max_bytes,
        reserved=paddings.reserved,
        kept=layout.addresses.kept_padding,
    )
    sections = _input_sections(prepared, layout, members, np.append(relocs.section, paddings.section))
    return Report(
        outputs=_output_sections(layout, sections),
        sections=sections,
        names=[_text(name) for name in names],
        outcomes=outcomes,
        descriptions=descriptions,
        site_table=take(sites, np.argsort(sites.address, kind="stable")),
        paddings=padding_table,
        stretches=_stretches(prepared, layout, members, number_of),
        got_bytes_before=_got_size_without_transitions(prepared),
        got_bytes_after=relaxed.tables.sizes[Made.GOT],
    )


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _loaded_inputs(prepared: Prepared, layout: Layout) -> Column:
    """By address."""
    sections, addresses = prepared.program.sections, layout.addresses
    loaded = (
        prepared.selection.live
        & sections.flagged(elf.SHF_ALLOC)
        & (sections.file != NO_FILE)
        & (sections.size > 0)
    )
    members = np.flatnonzero(loaded)
    return members[np.argsort(addresses.start[addresses.merged.holder[members]], kind="stable")]


def _input_sections(
    prepared: Prepared, layout: Layout, members: Column, with_sites: Column
) -> list[InputSection]:
    sections, addresses = prepared.program.sections, layout.addresses
    holders = addresses.merged.holder[members]
    is_code = sections.flagged(elf.SHF_EXECINSTR)
    is_code[with_sites] = True
    sizes = np.where(addresses.merged.base[members] < 0, addresses.size[members], sections.size[members])
    outputs = [_text(output.name) for output in layout.plan.outputs]
    return [
        InputSection(
            object=sections.file_label(member),
            name=_text(sections.names[member]),
            output=outputs[output],
            address=address & MASK,
            size_before=before,
            size_after=after,
            is_code=code,
        )
        for member, output, address, before, after, code in rows_of(
            members,
            layout.plan.output_of[holders],
            addresses.start[holders],
            sections.size[members],
            sizes,
            is_code[members],
        )
    ]


def _output_sections(layout: Layout, sections: list[InputSection]) -> list[OutputSection]:
    sums: dict[str, tuple[int, int]] = {}
    for section in sections:
        if section.is_code:
            before, after = sums.get(section.output, (0, 0))
            sums[section.output] = before + section.size_before, after + section.size_after
    described = []
    for output, placed in zip(layout.plan.outputs, layout.placed, strict=True):
        if placed.size and (_text(output.name) in sums or output.flags & elf.SHF_EXECINSTR):
            before, after = sums.pop(_text(output.name), (0, 0))
            described.append(
                OutputSection(
                    name=_text(output.name),
                    address=placed.address,
                    size=placed.size,
                    input_bytes=before,
                    deleted_bytes=before - after,
                    other_bytes=placed.size - after,
                )
            )
    return described


def _stretches(prepared: Prepared, layout: Layout, members: Column, number_of: Column) -> Stretches:
    """A stretch starts with its section, behind a cut, or with a merged piece."""
    addresses, stage, merged = layout.addresses, layout.addresses.stage, layout.addresses.merged
    sections, cuts = prepared.program.sections, addresses.cuts
    members = members[~(sections.flagged(elf.SHF_TLS) & (sections.type == elf.SHT_NOBITS))[members]]
    staged, pieced = np.flatnonzero(stage.size), np.flatnonzero(merged.base >= 0)
    pieced = pieced[np.argsort(merged.base[pieced])]
    cut_sections = staged[np.searchsorted(stage.start[staged], cuts.starts, "right") - 1]
    piece_sections = pieced[np.searchsorted(merged.base[pieced], merged.piece_starts, "right") - 1]
    is_loaded = sections.flagged(elf.SHF_ALLOC)[piece_sections]

    section = join([members, cut_sections, piece_sections[is_loaded]])
    offset = join(
        [
            0 * members,
            cuts.starts + cuts.lengths - stage.start[cut_sections],
            (merged.piece_starts - merged.base[piece_sections])[is_loaded],
        ]
    )
    cut_before = join([0 * members, cuts.lengths, 0 * piece_sections[is_loaded]])
    order = np.lexsort((offset, number_of[section]))
    section, offset, cut_before = section[order], offset[order], cut_before[order]
    ends = np.where(np.roll(section, -1) == section, np.roll(offset - cut_before, -1), sections.size[section])
    ends[-1:] = sections.size[section[-1:]]
    return take(
        Stretches(number_of[section], offset, addresses.of(section, offset), ends - offset), ends > offset
    )


def _got_size_without_transitions(prepared: Prepared) -> int:
    relocs = prepared.stubs.relocs
    kinds = kinds_of(relocs, prepared.references.thread_local)
    return plan_pointers(prepared.program, prepared.stubs, relocs, kinds, prepared.constant).got_size


class _Functions:
    """Names a position by the function around it or, in code that declares none, by the label before it."""

    def __init__(self, prepared: Prepared) -> None:
        sections = prepared.program.sections
        symbols = prepared.program.symbols
        stage = prepared.selection.stage
        entries = symbols.local_entries(sections, named_local_keys(prepared.program))
        names = [*entry_names(sections, entries), *symbols.names]
        section = join([entries.section, symbols.section[:-1]])
        kind = join([entries.record["st_info"] & 0xF, symbols.type[:-1]])
        is_function = (kind == elf.STT_FUNC) | (kind == elf.STT_GNU_IFUNC)
        has_functions = np.bincount(section[is_function], minlength=len(sections)) > 0
        rows = np.flatnonzero(
            (stage.size[section] > 0) & (is_function | (kind == elf.STT_NOTYPE) & ~has_functions[section])
        )
        positions = stage.positions(
            section[rows], join([entries.record["st_value"], symbols.value[:-1]])[rows]
        )
        order = np.argsort(positions, kind="stable")
        self.positions, self.sections = positions[order], np.append(-1, section[rows[order]])
        self.names = [b"(no function)", *(names[row] for row in rows[order].tolist())]

    def at(self, sections: Column, positions: Column) -> Column:
        found = np.searchsorted(self.positions, positions, "right")
        return np.where(self.sections[found] == sections, found, 0)
