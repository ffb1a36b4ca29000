"""Which blocks are *opaque*: unlike compiled code in some way, so that they may depend on their padding."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.columns import Column, Mask, distinct, find_sorted, join, mask_of, take
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.shrink.blocks import Blocks, slot_width
from larch_relax.linker.shrink.code import CodeScan, is_dead_end, marked
from larch_relax.linker.shrink.uses import CodeUses, constant_data, in_files_of, is_computed_with
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_DIFFERENCE, is_one_of, where
from larch_relax.tuples import NamedTuple

_IS_SUBTRACTION = where(lambda row: row.value is r.subtract)


class Facts(NamedTuple):
    is_opaque: Mask
    is_taken: Mask
    is_used: Mask
    """For each block."""
    aligned_places: Column
    """Positions in the other blocks that must stay aligned all the same."""


def classify(
    sections: InputSections,
    contents: Contents,
    code: CodeScan,
    blocks: Blocks,
    uses: CodeUses,
    named: Column,
) -> Facts:
    """`named` are the positions whose address is seen without a relocation."""
    source, target = blocks.ranges.find(uses.position), blocks.led_to(uses.place)
    is_entry = _is_jump_table_entry(sections, code, blocks, uses)
    takes_address = uses.takes_address & ~is_entry
    taken = join([uses.place[takes_address], named])
    # Such a call leaves the address of the function's own code in a register.
    words = read_words(contents.data, uses.position)
    links = uses.is_call & (op.BL.matches(words) | is_one_of(uses.type, r.CALL36, r.CALL30))
    links &= blocks.is_inside(uses.place)
    fixed_links = op.BL.matches(read_words(contents.data, code.branches)) & blocks.is_inside(
        code.branch_targets
    )
    is_end_label = takes_address & (uses.symbol_type == elf.STT_NOTYPE)

    # Code outside a function, data, and functions that get hold of their own address or are measured.
    is_opaque = ~blocks.is_function
    is_opaque |= blocks.holding(join([code.data, code.pc_reads, code.branches[fixed_links]]))
    is_opaque |= blocks.holding(taken[blocks.is_inside(taken)])
    is_opaque |= marked(blocks.count, target[(takes_address | links) & (source == target)])
    is_opaque |= marked(blocks.count, target[_is_measured(uses)])
    is_opaque |= marked(blocks.count, find_sorted(blocks.ranges.end, uses.place[is_end_label]))

    # Aligned code that no branch leads to is reached by a computed jump, or is data.
    is_landing = uses.is_call | is_entry | uses.is_unwind & ~sections.is_eh_frame[uses.section]
    landings = np.sort(join([uses.place[is_landing], code.branch_targets]))
    first, last = (
        np.searchsorted(landings, blocks.paddings.start),
        np.searchsorted(landings, blocks.paddings.end + 1),
    )
    is_at_end = blocks.paddings.end >= np.append(blocks.ranges.end, 0)[blocks.around_padding]
    is_opaque |= marked(blocks.count, blocks.around_padding[(first == last) | is_at_end])
    # So is what follows a jump, if no branch leads to it.
    behind = code.jumps[blocks.is_inside(code.jumps + 4)] + 4
    behind = behind[read_words(contents.data, behind) != NOP]
    is_opaque |= blocks.holding(behind[find_sorted(landings, behind) < 0])

    is_taken = marked(blocks.count, blocks.led_to(taken))
    is_opaque |= is_taken & _is_row_of_slots(contents, blocks)
    is_called = marked(blocks.count, target[uses.is_call & (source != target)])
    is_called |= blocks.holding(code.branch_targets[~blocks.is_inside(code.branch_targets)])
    # The low bits of a label's full address may hold a tag.
    pointers = uses.place[is_entry & is_one_of(uses.type, r.ABS_32, r.ABS_64)]
    # Where nothing can shrink, an assembler pads with no relocation. Again, what follows may be data.
    padded = code.nops[(blocks.paddings.find(code.nops - 4) < 0) & blocks.is_inside(code.nops)]
    padded = padded[
        (find_sorted(landings, padded) < 0) & ((padded - contents.start[code.section_at(padded)]) % 8 == 0)
    ]
    return Facts(is_opaque, is_taken, is_taken | is_called, join([pointers, padded]))


def _is_row_of_slots(contents: Contents, blocks: Blocks) -> Mask:
    """Whether a block's paddings cut it into pieces of like size that end with a jump, as in a table."""
    inner, owner = (
        take(blocks.paddings, blocks.around_padding >= 0),
        blocks.around_padding[blocks.around_padding >= 0],
    )
    piece = inner.start - np.maximum(blocks.ranges.start[owner], np.append(0, inner.end)[:-1])
    width = slot_width(piece)
    is_slot = (width == width[np.searchsorted(owner, owner)]) & is_dead_end(
        read_words(contents.data, inner.start - 4)
    )
    return mask_of(blocks.count, owner) & ~mask_of(blocks.count, owner[~is_slot])


def _is_measured(uses: CodeUses) -> Mask:
    """The ends of label differences that start in code, other than the unwinder's."""
    subtractions = uses.position[_IS_SUBTRACTION[uses.type] & ~uses.is_unwind]
    return IS_DIFFERENCE[uses.type] & (find_sorted(subtractions, uses.position) >= 0)


def _is_jump_table_entry(sections: InputSections, code: CodeScan, blocks: Blocks, uses: CodeUses) -> Mask:
    """Words of constant data that lead into a function with an indirect jump."""
    # A case that cannot happen may be a label at the very end.
    around = blocks.ranges.find(uses.place - (uses.symbol_type != elf.STT_FUNC))
    jumps = np.append(blocks.holding(code.indirect_jumps) & blocks.is_function, False)[around]
    is_label = blocks.is_inside(uses.place) | (uses.symbol_type == elf.STT_NOTYPE) & IS_DIFFERENCE[uses.type]
    is_entry: Mask = (
        constant_data(sections)[uses.section] & jumps & is_label & (uses.place % 4 == 0) & ~_is_measured(uses)
    )
    # One word alone is a pointer, from which the program may count on. A distance has two relocations.
    words = distinct(uses.position[is_entry])
    owners = around[is_entry][np.searchsorted(uses.position[is_entry], words)]
    return is_entry & (np.bincount(owners, minlength=blocks.count + 1) > 1)[around]


def rigid_sections(
    sections: InputSections, contents: Contents, code: CodeScan, blocks: Blocks, uses: CodeUses
) -> Mask:
    """Those that keep all their padding, since the distance from one block to another may matter."""
    starts, ends = join([code.branches, uses.label]), join([code.branch_targets, uses.place])
    is_fixed = starts != ends
    starts, ends, paddings = starts[is_fixed], ends[is_fixed], blocks.paddings
    low, high = np.minimum(starts, ends), np.maximum(starts, ends)
    crosses_padding = np.searchsorted(paddings.end, low, "right") < np.searchsorted(paddings.start, high)
    leaves = code.extents.find(starts) != code.extents.find(ends)

    measured = take(uses, _is_measured(uses))
    is_pair = measured.position[1:] == measured.position[:-1]
    block = np.searchsorted(blocks.ranges.start, measured.place, "right")
    apart = np.flatnonzero(is_pair & (block[1:] != block[:-1]))
    is_base = is_computed_with(contents, uses) & (
        blocks.ranges.find(uses.position) != blocks.led_to(uses.place)
    )
    rigid = [
        code.section_at(starts[crosses_padding | leaves]),
        measured.target[apart],
        measured.target[apart + 1],
    ]
    return mask_of(len(sections), join(rigid)) | in_files_of(sections, uses.target[is_base])
