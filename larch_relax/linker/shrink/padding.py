"""--drop-padding: finding the alignments that serve only speed.

An opaque block keeps all its padding. In the others, the padding before a branch target goes, and so does
that before the start, unless the program may know that address. docs/size.md has the rules.
"""

import numpy as np

from larch_relax.columns import Lists, Mask, any_in_group, join, mask_of, take
from larch_relax.linker.control_flow import known_outside
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.alignments import AlignRelocs
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.relocs import InputRelocs
from larch_relax.linker.shrink.blocks import MAX_BOUNDARY, Blocks, join_neighbours, slot_width
from larch_relax.linker.shrink.code import is_code, marked, scan_code
from larch_relax.linker.shrink.opaque import classify, rigid_sections
from larch_relax.linker.shrink.uses import find_uses
from larch_relax.linker.symbols.table import GlobalSymbols


def drop_padding(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    contents: Contents,
    relocs: InputRelocs,
    aligns: AlignRelocs,
    runs: Lists,
    kept: Mask,
    exported: Mask,
) -> tuple[InputSections, AlignRelocs]:
    """Lowers the alignment of sections, and marks R_LARCH_ALIGNs as dropped. `kept` are those under KEEP."""
    code = scan_code(sections, contents, relocs)
    in_code = np.flatnonzero(is_code(sections, contents)[aligns.section])
    paddings, padding_of = join_neighbours(code, take(aligns, in_code))
    blocks = Blocks(code, paddings)
    uses = find_uses(sections, contents, relocs)
    visible = known_outside(options, symbols, exported)
    visible = visible[is_code(sections, contents)[symbols.section[visible]]]
    named = contents.positions(symbols.section[visible], symbols.value[visible])
    if options.has_layout_script or options.section_starts or options.flat_format:
        # A symbol of the script, or the hardware, may know where a run starts.
        firsts = runs.firsts
        named = join([named, contents.start[firsts[is_code(sections, contents)[firsts]]]])

    facts = classify(sections, contents, code, blocks, uses, named)
    is_opaque = facts.is_opaque | rigid_sections(sections, contents, code, blocks, uses)[blocks.section]
    # Code in other sections may be found by its place. So may what nothing calls, if it is placed with care.
    is_ordinary = (sections.named(b".text") | sections.named_like(b".text.")) & ~kept
    on_large_boundary = join(
        [
            paddings.end[padding_of[aligns.boundary[in_code] > MAX_BOUNDARY]],
            contents.start[sections.align > MAX_BOUNDARY],
        ]
    )
    is_placed = marked(blocks.count, blocks.led_to(on_large_boundary)) | options.has_layout_script
    is_taken = facts.is_taken | ~is_ordinary[blocks.section] | ~facts.is_used & is_placed
    is_pinned = _with_table_slots(sections, blocks, is_taken, is_opaque, facts.is_used)

    # Whatever must stay aligned holds on to the padding before it or, with none, to its section's alignment.
    places = join([blocks.ranges.start[is_pinned], facts.aligned_places])
    before = np.searchsorted(paddings.start, places, "right") - 1
    has_padding = np.append(code.section_at(paddings.start), -1)[before] == code.section_at(places)
    is_dropped = np.where(
        blocks.around_padding >= 0,
        np.append(~is_opaque, False)[blocks.around_padding],
        np.append(~is_pinned, False)[blocks.behind_padding],
    ) & ~mask_of(len(paddings.start), before[has_padding])
    dropped = mask_of(len(aligns.section), in_code[is_dropped[padding_of]]) & (
        aligns.boundary <= MAX_BOUNDARY
    )

    is_first = np.diff(blocks.section, prepend=-1) != 0
    needed = join([code.section_at(places[~has_padding]), blocks.section[is_opaque | is_pinned & is_first]])
    is_lowered = mask_of(len(sections), blocks.section) & ~mask_of(len(sections), needed)
    align = np.where(
        is_lowered & (sections.align <= MAX_BOUNDARY), np.minimum(sections.align, 4), sections.align
    )
    return sections.updated(align=align), aligns._replace(dropped=dropped)


def _with_table_slots(
    sections: InputSections, blocks: Blocks, is_taken: Mask, is_opaque: Mask, is_used: Mask
) -> Mask:
    """The blocks whose start stays aligned. A program may count on from a known address."""
    is_known = is_taken | is_opaque & blocks.is_function
    follows = np.diff(sections.file[blocks.section], prepend=-1) == 0
    # The slots of a table are alike in size, except the last. The known address may be that of any of them.
    width = slot_width(blocks.ranges.end - blocks.ranges.start)
    row = np.cumsum(~follows | (width != np.roll(width, 1)))
    is_slot = any_in_group(row, is_known | np.roll(is_known & follows, -1))
    is_slot |= follows & np.roll(any_in_group(row, is_known), 1)
    # Slots of any size, if nothing else leads to them.
    is_slot |= any_in_group(np.cumsum(~follows | is_used), is_known)
    is_pinned: Mask = is_taken | is_opaque | is_slot
    return is_pinned
