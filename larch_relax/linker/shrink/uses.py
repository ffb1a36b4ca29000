"""How code is referred to. On LoongArch the relocation type tells a call from the taking of an address."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Bytes, Column, Mask, join, mask_of, take
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.relocs import InputRelocs
from larch_relax.linker.shrink.code import is_code
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_MARKER, TARGET, is_one_of
from larch_relax.tuples import NamedTuple

_LOOK_AHEAD = 8
"""How many instructions behind the one that forms an address are searched for arithmetic on it."""
_OR, _ALSL_W, _ALSL_D = op.Opcode(0x00150000, 17), op.Opcode(0x00040000, 14), op.Opcode(0x002C0000, 15)
_ARITHMETIC = (op.ADD_W, op.ADD_D, op.SUB_W, op.SUB_D, _OR, _ALSL_W, _ALSL_D)


class CodeUses(NamedTuple):
    """The relocations of live sections whose symbol is in code, by position."""

    section: Column
    position: Column
    type: Bytes
    symbol_type: Bytes
    target: Column
    label: Column
    place: Column
    """The positions of the symbol and of the byte that is meant. The addend between them never changes."""
    is_call: Mask
    """Branches and jumps too."""
    is_unwind: Mask
    """From unwind or exception data, which shows no address to the program."""

    @property
    def takes_address(self) -> Mask:
        return ~self.is_call & ~self.is_unwind


def exception_tables(sections: InputSections) -> Mask:
    return sections.named_like(b".gcc_except_table") & ~sections.flagged(elf.SHF_EXECINSTR)


def constant_data(sections: InputSections) -> Mask:
    return sections.named_like(b".rodata", b".data.rel.ro") & ~sections.flagged(elf.SHF_EXECINSTR)


def find_uses(sections: InputSections, contents: Contents, every: InputRelocs) -> CodeUses:
    rows = np.flatnonzero(is_code(sections, contents).take(every.target) & sections.live.take(every.section))
    types = every.type.take(rows)
    relocs = take(every, rows[~IS_MARKER.take(types) & (TARGET.take(types) != Target.PARTNER)])
    # Beside a named symbol, the addend of a PC-relative word is a jump table's bias.
    is_section = relocs.symbol_type == elf.STT_SECTION
    is_word = is_one_of(relocs.type, r.PCREL_32, r.PCREL_64)
    place = relocs.value + relocs.addend * (is_section | ~is_word)
    return CodeUses(
        section=relocs.section,
        position=relocs.position,
        type=relocs.type,
        symbol_type=relocs.symbol_type,
        target=relocs.target,
        label=contents.positions(relocs.target, np.where(is_section & ~is_word, place, relocs.value)),
        place=contents.positions(relocs.target, place),
        is_call=TARGET.take(relocs.type) == Target.CALL,
        is_unwind=(sections.is_eh_frame | exception_tables(sections)).take(relocs.section),
    )


def is_computed_with(contents: Contents, uses: CodeUses) -> Mask:
    """Whether an offset is added to the address, which shows it to be the base of a table of code."""
    is_low_half = is_one_of(uses.type, r.PCALA_LO12, r.GOT_PC_LO12, r.GOT_LO12, r.ABS_LO12)
    # On $zero, it only starts the offset of the extreme code model.
    is_last = is_low_half & (op.rj(read_words(contents.data, uses.position)) != op.ZERO)
    is_last |= is_one_of(uses.type, r.PCREL20_S2, r.ABS64_HI12)
    is_last_but_one = is_one_of(
        uses.type, r.PCALA64_HI12, r.GOT64_PC_HI12, r.GOT64_HI12, r.PCADD_HI20, r.GOT_PCADD_HI20
    )
    rows = np.flatnonzero(is_last | is_last_but_one)
    position, found = uses.position[rows] + 4 * is_last_but_one[rows], []
    register = op.rd(read_words(contents.data, position))
    for _ in range(_LOOK_AHEAD):
        position = position + 4
        word = read_words(contents.data, np.minimum(position, len(contents.data) - 4))
        found.append(rows[_adds_to(word, register)])
        jumps = op.JIRL.matches(word) | op.B.matches(word) | op.BL.matches(word)
        is_still_held = (op.rd(word) != register) & ~jumps
        rows, position, register = rows[is_still_held], position[is_still_held], register[is_still_held]
    return mask_of(len(uses.type), join(found))


def _adds_to(word: Column, register: Column) -> Mask:
    # With $zero, these are moves. A constant that is no multiple of 4 is a tag.
    has_two_registers = np.any([opcode.matches(word) for opcode in _ARITHMETIC], axis=0) & (
        op.rk(word) != op.ZERO
    )
    is_step = (
        (op.ADDI_W.matches(word) | op.ADDI_D.matches(word))
        & (word >> 10 & 3 == 0)
        & (word >> 10 & 0xFFF != 0)
    )
    has_constant = is_step | op.JIRL.matches(word) & (word >> 10 & 0xFFFF != 0)
    adds: Mask = (has_two_registers | has_constant) & (op.rj(word) == register)
    adds |= has_two_registers & (op.rk(word) == register) & (op.rj(word) != op.ZERO)
    return adds


def in_files_of(sections: InputSections, members: Column) -> Mask:
    """All sections of the files that have these."""
    return mask_of(len(sections.objects) + 1, sections.file[members])[sections.file]
