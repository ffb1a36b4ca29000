"""Writing a program or a shared library as an ELF file."""

from contextlib import suppress

import numpy as np

from larch_relax.columns import Column, flatnonzero, unsigned
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import FileHeader, file_end
from larch_relax.errors import Diagnostic
from larch_relax.files import Buffer
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.buffer import OutputBuffer, refuse_huge
from larch_relax.linker.output.elf_file import (
    SectionTable,
    place_sections,
    write_segments_only,
    write_with_sections,
)
from larch_relax.linker.output.section_headers import header_aligns
from larch_relax.linker.script.values import MASK
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.notes import build_id_note


def find_entry(options: Options, symbols: GlobalSymbols, layout: Layout) -> tuple[int, list[Diagnostic]]:
    name, address_mask = options.entry_symbol, MASK >> (64 - options.layouts.bits)
    if symbols.is_defined(name):
        return layout.address_of(symbols, name) & address_mask, []
    with suppress(ValueError):
        return int(name, 0) & address_mask, []
    start = (
        layout.placement_of(b".text").address
        if layout.plan.has_inputs_in(b".text") and not options.shared
        else 0
    )
    if options.flat_format or (not options.entry and (options.shared or options.has_layout_script)):
        return start, []
    message = f"the entry symbol {display_name(name)} is not defined; starting at {start:#x}"
    return start, [Diagnostic("", message, severity="warning")]


def write_executable(
    options: Options,
    sections: InputSections,
    header: FileHeader,
    layout: Layout,
    described: list[SectionTable],
) -> list[Buffer]:
    offsets, segments = _file_offsets(sections, layout), layout.segments.table
    header = header._replace(type=elf.ET_DYN if options.position_independent else elf.ET_EXEC)
    write = write_with_sections if options.section_headers else write_segments_only
    return write(sections.layouts, header, described, offsets, segments)


def section_offsets(sections: InputSections, layout: Layout, buffer: OutputBuffer) -> Column:
    """Where `write_executable` will put the output sections, in the order of their headers."""
    order, fixed = layout.header_order, _file_offsets(sections, layout)
    aligns = header_aligns(layout)[order]
    return place_sections(sections.layouts, buffer.size[order], aligns, fixed, layout.segments.table)


def write_build_id(options: Options, buffer: OutputBuffer, file: list[Buffer]) -> None:
    """`file` holds views of the buffer, so it gets the id too."""
    buffer.put(Synthetic.BUILD_ID, build_id_note(options.build_id, file))


def _file_offsets(sections: InputSections, layout: Layout) -> Column:
    """The file offsets of the SHF_ALLOC sections. A NOBITS one stands near the end of the one before."""
    plan, placed = layout.plan, layout.placements
    numbers = flatnonzero(plan.is_allocated & placed.is_kept)
    offsets, sizes = unsigned(layout.segments.offsets[numbers]), unsigned(placed.size[numbers])
    has_bytes = plan.is_stored[numbers] & (sizes > 0)
    last_with_bytes = np.maximum.accumulate(np.where(has_bytes, np.arange(len(numbers)), -1))
    ends = (offsets + sizes)[last_with_bytes] * (last_with_bytes >= 0)
    offsets = np.where(sizes > 0, offsets, ends)
    is_near = ~(plan.is_stored | plan.is_tbss)[numbers]
    offsets = np.where(is_near, np.minimum(offsets, ends + unsigned(placed.align[numbers])), offsets)
    segment_ends = [file_end(segment) for segment in layout.segments.table if segment.file_size]
    refuse_huge(sections, int(offsets.max(initial=0)))
    refuse_huge(sections, max(segment_ends, default=0))
    return offsets.view(np.int64)
