"""The output sections as the ELF writer takes them, with debug data compressed if asked."""

from itertools import pairwise

import numpy as np

from larch_relax.columns import Column, stretch_bounds
from larch_relax.elf import constants as elf
from larch_relax.elf.compression import METHODS, compress, compress_as_zdebug
from larch_relax.elf.layouts import Layouts
from larch_relax.files import Buffer
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.buffer import OutputBuffer
from larch_relax.linker.output.elf_file import SectionTable
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.synthetic.section import SyntheticSections

_LINKS = {
    **dict.fromkeys((Synthetic.HASH, Synthetic.GNU_HASH, Synthetic.VERSYM), Synthetic.DYNSYM),
    **dict.fromkeys((Synthetic.RELA_DYN, Synthetic.RELA_PLT), Synthetic.DYNSYM),
    **dict.fromkeys(
        (Synthetic.DYNSYM, Synthetic.VERDEF, Synthetic.VERNEED, Synthetic.DYNAMIC), Synthetic.DYNSTR
    ),
}


def describe_sections(
    options: Options,
    sections: InputSections,
    synthetic: SyntheticSections,
    layout: Layout,
    buffer: OutputBuffer,
    first_index: int = 1,
) -> list[SectionTable]:
    plan, placed, order = layout.plan, layout.placements, layout.header_order
    links, infos = _links_and_infos(sections, synthetic, layout, first_index)
    starts = buffer.start[order]
    table = SectionTable(
        names=list(map(plan.names.__getitem__, order.data)),
        data=buffer.view,
        start=starts,
        size=placed.size[order],
        type=plan.type[order],
        flags=plan.flags[order],
        align=header_aligns(layout)[order],
        link=links[order],
        info=infos[order],
        entry_size=plan.entry_size[order],
        address=placed.address[order],
        padding=starts - np.append(0, starts + buffer.size[order])[:-1],
    )
    if not (method := options.compress_debug):
        return [table]
    is_debug = np.array([name.startswith(b".debug_") for name in table.names], bool)
    is_debug &= ~plan.is_allocated[order]
    bounds = stretch_bounds(is_debug * np.arange(1, len(order) + 1))

    def compressed(rows: tuple[int, int]) -> SectionTable:
        part = table.take(slice(*rows))
        if is_debug[rows[0]]:
            return _compressed(part, buffer.of_output(order[rows[0]]), method, sections.layouts)
        return part

    return map_on_all_cores(compressed, list(pairwise(bounds)))


def header_aligns(layout: Layout) -> Column:
    """sh_addralign must divide sh_addr."""
    aligns = layout.placements.address | layout.placements.align
    return aligns & -aligns


def _links_and_infos(
    sections: InputSections, synthetic: SyntheticSections, layout: Layout, first_index: int
) -> tuple[Column, Column]:
    """By output section. One more row takes what is said of sections that are not in the output."""
    output_of, members = layout.plan.output_of, layout.plan.runs.items
    indices = np.append(layout.header_indices(first_index), 0)
    links, infos = np.zeros_like(indices), np.append(layout.plan.memory_kind, 0)
    followers = members[sections.flags[members] & elf.SHF_LINK_ORDER != 0]
    leaders = sections.in_same_file(followers, sections.link[followers])
    # Of an output section's members, the last decides.
    links[output_of[followers]] = indices[output_of[leaders]]
    links[output_of[list(_LINKS)]] = indices[output_of[list(_LINKS.values())]]
    for section, planned in synthetic.items():
        if planned.info:
            infos[output_of[section]] = planned.info
    infos[output_of[Synthetic.RELA_PLT]] = indices[output_of[Synthetic.GOT_PLT]]
    return links, infos


def _compressed(section: SectionTable, data: Buffer, method: str, layouts: Layouts) -> SectionTable:
    """For a table of one section, which stays as it is unless that saves room."""
    if method == "zlib-gnu":
        packed = section._replace(
            names=[b".z" + section.names[0][1:]], data=compress_as_zdebug(data), align=1
        )
    else:
        compressed = compress(layouts, METHODS[method], data, int(np.max(section.align)))
        packed = section._replace(
            data=compressed, flags=section.flags | elf.SHF_COMPRESSED, align=layouts.word_size
        )
    return (
        packed._replace(start=0, size=len(packed.data), padding=0)
        if len(packed.data) < len(data)
        else section
    )
