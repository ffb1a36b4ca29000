"""What the code sections hold: their functions, and the instructions that no relocation describes."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.align import NOP
from larch_relax.columns import Column, Mask, Runs, column, is_any, join, mask_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.linker.control_flow import (
    BREAK,
    PAST_THE_OPCODES,
    branch_distance,
    is_jump,
    is_relative_branch,
)
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import read_entries
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.relocs import InputRelocs
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_MARKER, IS_ON_INSTRUCTION
from larch_relax.tuples import NamedTuple

_PC_READERS = op.Opcode(op.PCADDI.bits, 5)
"""pcaddi, pcalau12i, pcaddu12i and pcaddu18i."""
_FIRST_BRANCH, _LAST_BRANCH = 0x40000000, 0x6FFFFFFF
"""From beqz to bgeu, with jirl among them."""
_FIRST_COMMON_OPCODE = 0x1000
"""Below it are only instructions for binary translation, which are rarer than small constants."""
_TOP_BYTES = np.arange(256) << 24
_INVOLVES_PC = _PC_READERS.matches(_TOP_BYTES) | (_TOP_BYTES >= _FIRST_BRANCH) & (_TOP_BYTES <= _LAST_BRANCH)


class Ranges(NamedTuple):
    """Of positions. They are sorted, and do not overlap."""

    start: Column
    end: Column

    def find(self, positions: Column) -> Column:
        """The range that holds each position, or -1."""
        rows = np.searchsorted(self.start, positions, "right") - 1
        return np.where(positions < np.append(self.end, 0)[rows], rows, -1)


class CodeScan(NamedTuple):
    ids: Column
    extents: Ranges
    """The live sections with code, and where each is."""
    functions: Ranges
    """The sized functions. Those that overlap count as one."""
    data: Column
    """Positions: of STT_OBJECT symbols, and of words that relocations fill in or that are no instruction."""
    resolvers: Column
    """Those of STT_GNU_IFUNC symbols."""
    nops: Column
    """Where each row of NOPs ends."""
    pc_reads: Column
    """Instructions without a relocation that take their own address."""
    jumps: Column
    """The instructions that never go on to the next, with a relocation or not."""
    indirect_jumps: Column
    branches: Column
    branch_targets: Column
    """The branches without a relocation, and where each one leads."""

    def section_at(self, positions: Column) -> Column:
        """For positions in code."""
        return self.ids[np.searchsorted(self.extents.start, positions, "right") - 1]


def is_code(sections: InputSections, contents: Contents) -> Mask:
    return sections.live & sections.flagged(elf.SHF_EXECINSTR) & (contents.size > 0)


def scan_code(sections: InputSections, contents: Contents, relocs: InputRelocs) -> CodeScan:
    has_code = is_code(sections, contents)
    ids = np.flatnonzero(has_code)
    extents = Ranges(contents.start[ids], contents.start[ids] + contents.size[ids])
    kind, start, end = _typed_symbols(sections, contents, has_code)
    is_function = (kind != elf.STT_OBJECT) & (end > start)

    def in_code(words_wanted: Mask) -> Column:
        positions: Column = 4 * np.flatnonzero(words_wanted)
        return positions.compress(extents.find(positions) >= 0)

    # Every section starts at a multiple of 4.
    words = contents.data.view("<u4")
    is_number, is_nop = (words < _FIRST_COMMON_OPCODE) | (words >= PAST_THE_OPCODES), words == NOP
    is_data = (~IS_MARKER & ~IS_ON_INSTRUCTION).take(relocs.type) & has_code.take(relocs.section)
    first_numbers = in_code(is_number & ~np.roll(is_number, 1))
    is_candidate = _INVOLVES_PC[contents.data[3::4]]
    is_candidate[relocs.position[~IS_MARKER.take(relocs.type)] >> 2] = False
    position = in_code(is_candidate)
    word = read_words(contents.data, position)
    is_jirl, is_branch = op.JIRL.matches(word), is_relative_branch(word)
    return CodeScan(
        ids=ids,
        extents=extents,
        functions=_joined(Ranges(start[is_function], end[is_function])),
        data=join([start[kind == elf.STT_OBJECT], relocs.position[is_data], first_numbers]),
        nops=in_code(is_nop & ~np.roll(is_nop, -1)) + 4,
        resolvers=start[kind == elf.STT_GNU_IFUNC],
        pc_reads=position[_PC_READERS.matches(word)],
        jumps=in_code(is_jump(words)),
        indirect_jumps=position[is_jirl & (op.rd(word) == op.ZERO) & (op.rj(word) != op.RA)],
        branches=position[is_branch],
        branch_targets=position[is_branch] + branch_distance(word[is_branch]),
    )


def _typed_symbols(
    sections: InputSections, contents: Contents, chosen: Mask
) -> tuple[Column, Column, Column]:
    """The type, start and end of each function and variable, even if another file's overrides it."""
    dtype = sections.layouts.symbol.dtype
    infos = [file.symtab.view(dtype)["st_info"] for file in sections.objects]
    kinds = np.concatenate([np.zeros(0, np.uint8), *infos]) & 0xF
    rows = np.flatnonzero(is_any(kinds, elf.STT_FUNC, elf.STT_GNU_IFUNC, elf.STT_OBJECT))
    bounds = running_total(column(list(map(len, infos))))
    files = np.searchsorted(bounds, rows, "right") - 1
    entries = read_entries(sections, Runs.of(files), rows - bounds[files])
    entries = take(entries, chosen[np.maximum(entries.section, 0)])
    value, size = column(entries.record["st_value"]), column(entries.record["st_size"])
    return (
        column(entries.record["st_info"] & 0xF),
        contents.positions(entries.section, value),
        contents.positions(entries.section, value + size),
    )


def _joined(unsorted: Ranges) -> Ranges:
    start, end = take(unsorted, np.argsort(unsorted.start, kind="stable"))
    reach = np.maximum.accumulate(end)
    is_first = start >= np.append(0, reach)[:-1]
    return Ranges(start[is_first], reach[np.roll(is_first, -1)])


def is_dead_end(word: Column) -> Mask:
    """Whether the instruction never goes on to the next."""
    never: Mask = is_jump(word) | BREAK.matches(word)
    return never


def marked(count: int, rows: Column) -> Mask:
    """As `mask_of`, for rows that may be -1 for none."""
    return mask_of(count, rows[rows >= 0])
