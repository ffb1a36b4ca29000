"""The output sections as the ELF writer takes them, with debug data compressed if asked."""

import numpy as np

from larch_relax.columns import rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.compression import METHODS, compress, compress_as_zdebug
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import Section
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.buffer import OutputBuffer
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
) -> list[Section]:
    output_of, members = layout.plan.output_of, layout.plan.runs.items
    index_of = np.append(layout.header_indices(first_index), 0)[output_of]
    followers = members[sections.flags[members] & elf.SHF_LINK_ORDER != 0]
    links = dict(
        rows_of(output_of[followers], index_of[sections.in_same_file(followers, sections.link[followers])])
    )
    links |= {int(output_of[section]): int(index_of[linked]) for section, linked in _LINKS.items()}
    infos = {int(output_of[section]): planned.info for section, planned in synthetic.items() if planned.info}
    infos[int(output_of[Synthetic.RELA_PLT])] = int(index_of[Synthetic.GOT_PLT])
    described = []
    plan = layout.plan
    for number in layout.header_order.tolist():
        placed = layout.placements.of(number)
        described.append(
            Section(
                name=plan.names[number],
                type=int(plan.type[number]),
                data=buffer.of_output(number),
                flags=int(plan.flags[number]),
                # sh_addralign must divide sh_addr.
                align=min(placed.align, placed.address & -placed.address or placed.align),
                link=links.get(number, 0),
                info=infos.get(number, int(plan.memory_kind[number])),
                entry_size=int(plan.entry_size[number]),
                nobits_size=placed.size,
                address=placed.address,
            )
        )
    if method := options.compress_debug:
        return map_on_all_cores(lambda section: _compressed(section, method, sections.layouts), described)
    return described


def _compressed(section: Section, method: str, layouts: Layouts) -> Section:
    if section.flags & elf.SHF_ALLOC or not section.name.startswith(b".debug_"):
        return section
    if method == "zlib-gnu":
        packed = section._replace(
            name=b".z" + section.name[1:], data=compress_as_zdebug(section.data), align=1
        )
    else:
        data = compress(layouts, METHODS[method], section.data, section.align)
        packed = section._replace(
            data=data, flags=section.flags | elf.SHF_COMPRESSED, align=layouts.word_size
        )
    return packed if packed.size < section.size else section
