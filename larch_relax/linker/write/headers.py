"""The section headers of the output sections."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, column, join, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import Section
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import LINKED_TO, Made
from larch_relax.linker.workers import map_on_all_cores
from larch_relax.linker.write.body import Body


class Order(NamedTuple):
    outputs: list[int]
    """Those that the file has, with the loaded ones first."""
    numbers: Column
    """For each output, its section header, or 0."""


def order_outputs(layout: Layout, first_number: int) -> Order:
    kept = [number for number, placed in enumerate(layout.placed) if placed.is_kept]
    kept.sort(key=lambda number: not layout.plan.outputs[number].is_allocated)
    numbers = np.zeros(len(layout.placed), np.int64)
    numbers[column(kept)] = first_number + np.arange(len(kept))
    return Order(kept, numbers)


def output_sections(
    program: Program, layout: Layout, body: Body, order: Order, infos: dict[Made, int]
) -> list[Section]:
    plan, sections = layout.plan, program.sections
    number_of = np.append(order.numbers, 0)[plan.output_of]
    members = join(plan.runs)
    followers = members[sections.flags[members] & elf.SHF_LINK_ORDER != 0]
    links = dict(
        rows_of(
            plan.output_of[followers], number_of[sections.in_same_file(followers, sections.link[followers])]
        )
    )
    links |= {int(plan.output_of[made]): int(number_of[linked]) for made, linked in LINKED_TO.items()}
    info_of = {
        int(plan.output_of[made]): info
        for made, info in (infos | {Made.RELA_PLT: int(number_of[Made.GOT_PLT])}).items()
    }
    described = []
    for number in order.outputs:
        output, placed = plan.outputs[number], layout.placed[number]
        # The alignment on record must be one that the address has.
        align = min(placed.align, placed.address & -placed.address or placed.align)
        described.append(
            Section(
                name=output.name,
                type=output.type,
                data=body.of_output(number),
                flags=output.flags,
                align=align,
                link=links.get(number, 0),
                info=info_of.get(number, 0),
                entry_size=output.entry_size,
                nobits_size=placed.size,
                address=placed.address,
            )
        )
    if method := program.options.compress_debug:
        return map_on_all_cores(lambda section: _compressed(section, method, sections.layouts), described)
    return described


def _compressed(section: Section, method: str, layouts: Layouts) -> Section:
    from larch_relax.elf.compression import METHODS, compress

    if section.flags & elf.SHF_ALLOC or not section.name.startswith(b".debug_"):
        return section
    data = compress(layouts, METHODS[method], section.data, section.align)
    if len(data) >= section.size:
        return section
    return section._replace(data=data, flags=section.flags | elf.SHF_COMPRESSED, align=layouts.word_size)


def os_abi(program: Program) -> int:
    """GNU, if an input uses its extensions."""
    return (
        elf.ELFOSABI_GNU
        if any(file.header.os_abi == elf.ELFOSABI_GNU for file in program.sections.objects)
        else 0
    )
