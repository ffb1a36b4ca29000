"""--drop-padding: finding the alignments that serve only speed.

Code is cut into *blocks*: sized functions, and the stretches outside them. A block is *opaque* if anything
about it is unlike compiled code, and then it keeps all its padding. In the others, the padding before a
branch target goes, and so does that before the start unless the address is taken. docs/size.md has the rules.
"""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, any_in_group, column, find_sorted, join, mask_of, take
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.alignments import AlignRelocs
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.relocs import InputRelocs
from larch_relax.linker.shrink.code import CodeScan, Ranges, is_code, marked, scan_code
from larch_relax.linker.shrink.uses import CodeUses, find_uses, in_files_of, is_computed_with, visible_symbols
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_DIFFERENCE, IS_MARKER, IS_ON_INSTRUCTION, is_one_of, where

MAX_BOUNDARY = 32
_SHORTEST_TABLE = 4
"""So many tiny functions in a row may be the slots of a table, even if each one is also called by name."""
_IS_SUBTRACTION = where(lambda row: row.value is r.subtract)


def drop_padding(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    contents: Contents,
    relocs: InputRelocs,
    aligns: AlignRelocs,
    runs: list[Column],
    kept: Mask,
    exported: Mask,
) -> tuple[InputSections, AlignRelocs]:
    """Lowers the alignment of sections, and marks R_LARCH_ALIGNs as dropped. `kept` are those under KEEP."""
    code = scan_code(sections, contents, relocs)
    in_code = np.flatnonzero(is_code(sections, contents)[aligns.section])
    paddings, padding_of = _join_neighbours(code, take(aligns, in_code))
    blocks = _Blocks(code, paddings)
    uses = find_uses(sections, contents, relocs)
    visible = visible_symbols(options, symbols, exported)
    visible = visible[is_code(sections, contents)[symbols.section[visible]]]
    named = contents.positions(symbols.section[visible], symbols.value[visible])
    if options.has_layout_script:
        # The script may have a symbol for the start of a run.
        firsts = column([run[0] for run in runs if len(run)])
        named = join([named, contents.start[firsts[is_code(sections, contents)[firsts]]]])

    facts = _classify(sections, contents, code, blocks, uses, named)
    is_opaque = facts.is_opaque | blocks.holding(_data_words(sections, contents, relocs))
    is_opaque |= _rigid_sections(sections, contents, code, blocks, uses)[blocks.section]
    # In other sections, and wherever a script puts what nothing calls, code may be found by its place.
    is_ordinary = (sections.named(b".text") | sections.named_like(b".text.")) & ~kept
    is_taken = facts.is_taken | ~is_ordinary[blocks.section] | ~facts.is_used & options.has_layout_script
    is_pinned = _with_table_slots(sections, blocks, is_taken, is_opaque, facts.is_used)

    # Whatever must stay aligned holds on to the padding before it or, with none, to its section's alignment.
    places = join([blocks.ranges.start[is_pinned], facts.pointers])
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


def _join_neighbours(code: CodeScan, aligns: AlignRelocs) -> tuple[Ranges, Column]:
    """Directives in a row make one padding, but not across a function's edge. Also gives each one's."""
    start, end = aligns.position, aligns.position + aligns.reserved
    is_edge = (find_sorted(code.functions.start, start) >= 0) | (find_sorted(code.functions.end, start) >= 0)
    is_first = (start != np.roll(end, 1)) | is_edge
    return Ranges(start[is_first], end[np.roll(is_first, -1)]), np.cumsum(is_first) - 1


class _Blocks:
    def __init__(self, code: CodeScan, paddings: Ranges) -> None:
        functions, extents = code.functions, code.extents
        # What lies between sections, functions and paddings is outside any function.
        starts = join([column([0]), extents.end, functions.start, paddings.start])
        ends = join([extents.start, column([1 << 62]), functions.end, paddings.end])
        order = np.argsort(starts, kind="stable")
        gaps = Ranges(np.maximum.accumulate(ends[order])[:-1], starts[order][1:])
        gaps = take(gaps, gaps.end > gaps.start)
        order = np.argsort(join([functions.start, gaps.start]))
        self.ranges = take(
            Ranges(join([functions.start, gaps.start]), join([functions.end, gaps.end])), order
        )
        self.count, self.is_function = len(order), order < len(functions.start)
        self.section = code.section_at(self.ranges.start)
        self.paddings = paddings
        self.around_padding = self.ranges.find(paddings.start)
        self.behind_padding = find_sorted(self.ranges.start, paddings.end)
        """For each padding, the block that it is in, and the one that starts at its end; or -1."""

    def holding(self, positions: Column) -> Mask:
        return marked(self.count, self.ranges.find(positions))

    def led_to(self, labels: Column) -> Column:
        """The block of each label. One on the padding before a block counts as at its start."""
        found = self.ranges.find(labels)
        return np.where(found >= 0, found, np.append(self.behind_padding, -1)[self.paddings.find(labels)])

    def is_inside(self, labels: Column) -> Mask:
        """Whether each is in a block, and not at its start."""
        found = self.ranges.find(labels)
        is_inside: Mask = (found >= 0) & (np.append(self.ranges.start, 0)[found] != labels)
        return is_inside


class _Facts(NamedTuple):
    is_opaque: Mask
    is_taken: Mask
    is_used: Mask
    """For each block."""
    pointers: Column
    """Labels whose full address is in a jump table, where a program could keep a tag in the low bits."""


def _classify(
    sections: InputSections,
    contents: Contents,
    code: CodeScan,
    blocks: _Blocks,
    uses: CodeUses,
    named: Column,
) -> _Facts:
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

    is_taken = marked(blocks.count, blocks.led_to(taken))
    is_called = marked(blocks.count, target[uses.is_call & (source != target)])
    is_called |= blocks.holding(code.branch_targets[~blocks.is_inside(code.branch_targets)])
    is_pointer = is_entry & is_one_of(uses.type, r.ABS_32, r.ABS_64)
    return _Facts(is_opaque, is_taken, is_taken | is_called, uses.place[is_pointer])


def _is_measured(uses: CodeUses) -> Mask:
    """The ends of label differences that start in code, other than the unwinder's."""
    subtractions = uses.position[_IS_SUBTRACTION[uses.type] & ~uses.is_unwind]
    return IS_DIFFERENCE[uses.type] & (find_sorted(subtractions, uses.position) >= 0)


def _is_jump_table_entry(sections: InputSections, code: CodeScan, blocks: _Blocks, uses: CodeUses) -> Mask:
    """Words of constant data that lead into a function with an indirect jump."""
    is_constant = sections.named_like(b".rodata", b".data.rel.ro") & ~sections.flagged(elf.SHF_EXECINSTR)
    # A case that cannot happen may be a label at the very end.
    around = blocks.ranges.find(uses.place - (uses.symbol_type != elf.STT_FUNC))
    jumps = np.append(blocks.holding(code.indirect_jumps) & blocks.is_function, False)[around]
    is_label = blocks.is_inside(uses.place) | (uses.symbol_type == elf.STT_NOTYPE) & IS_DIFFERENCE[uses.type]
    is_entry: Mask = (
        is_constant[uses.section] & jumps & is_label & (uses.place % 4 == 0) & ~_is_measured(uses)
    )
    return is_entry


def _data_words(sections: InputSections, contents: Contents, relocs: InputRelocs) -> Column:
    is_data = (~IS_MARKER & ~IS_ON_INSTRUCTION).take(relocs.type)
    return relocs.position.compress(is_data & is_code(sections, contents).take(relocs.section))


def _rigid_sections(
    sections: InputSections, contents: Contents, code: CodeScan, blocks: _Blocks, uses: CodeUses
) -> Mask:
    """Those in which the distance from one block to another may matter."""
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


def _with_table_slots(
    sections: InputSections, blocks: _Blocks, is_taken: Mask, is_opaque: Mask, is_used: Mask
) -> Mask:
    """The blocks whose start stays aligned. A program may count on from a known address."""
    is_known = is_taken | is_opaque & blocks.is_function
    follows = np.diff(sections.file[blocks.section], prepend=-1) == 0
    follows_tiny = follows & np.roll(blocks.ranges.end - blocks.ranges.start <= MAX_BOUNDARY, 1)
    row = np.cumsum(~follows_tiny)
    is_table = any_in_group(row, ~is_used & ~is_opaque) | (np.bincount(row)[row] >= _SHORTEST_TABLE)
    is_slot = is_table & any_in_group(row, is_known) | follows & np.roll(is_opaque & is_known, 1)
    # Slots of any size, if nothing else leads to them.
    is_slot |= any_in_group(np.cumsum(~follows | is_used), is_known)
    is_pinned: Mask = is_taken | is_opaque | is_slot
    return is_pinned
