"""Writing .eh_frame and .debug_frame."""

from typing import Final

from larch_relax.arch.registers import SP
from larch_relax.assembler import kinds
from larch_relax.assembler.dwarf import codes
from larch_relax.assembler.dwarf.cfi import PC_RELATIVE, Pointer, Procedure
from larch_relax.assembler.dwarf.output import Output
from larch_relax.assembler.model import Symbol, Value
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.symbols import describe
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf

_PC_RELATIVE_WORD: Final = 0x1B
_LONG_ADVANCES: Final = {
    1: codes.DW_CFA_advance_loc1,
    2: codes.DW_CFA_advance_loc2,
    4: codes.DW_CFA_advance_loc4,
}


def write_frames(unit: Unit, procedures: list[Procedure]) -> None:
    for name, flags in ((".eh_frame", elf.SHF_ALLOC), (".debug_frame", 0)):
        chosen = [procedure for procedure in procedures if name in procedure.sections]
        if chosen:
            section = unit.section(name, flags)
            section.alignment = max(section.alignment, unit.word_size)
            out = Output(section, unit.word_size, chosen[0].location)
            _FrameWriter(out, name == ".eh_frame", unit.options.cie_version).write(chosen)


class _FrameWriter:
    def __init__(self, out: Output, for_exceptions: bool, version: int) -> None:
        self.version = version
        self.out = out
        self.for_exceptions = for_exceptions
        self.alignment = 4 if for_exceptions else out.word_size

    def write(self, procedures: list[Procedure]) -> None:
        commons: dict[object, Symbol] = {}
        self._pad(self.alignment)
        for procedure in procedures:
            self.out.location = procedure.location
            key = self._common_key(procedure)
            if key not in commons:
                commons[key] = self._write_common(procedure)
            # Zeros between two objects' tables would end the table, so the last entry fills its word.
            self._write_entry(procedure, commons[key], procedure is procedures[-1])

    def _common_key(self, procedure: Procedure) -> object:
        personality, lsda = procedure.personality, procedure.lsda
        return (
            procedure.simple,
            procedure.return_column,
            procedure.is_signal_frame,
            personality and (personality.encoding, personality.value.plus, personality.value.addend),
            lsda and lsda.encoding,
        )

    def _write_common(self, procedure: Procedure) -> Symbol:
        out, personality, lsda = self.out, procedure.personality, procedure.lsda
        label, length = out.here(), out.open_length()
        out.integer(0 if self.for_exceptions else -1, 4)
        out.byte(self.version)
        if self.for_exceptions:
            out.data.write(b"z" + (b"P" if personality else b"") + (b"L" if lsda else b"") + b"R")
        out.data.write(b"S\0" if procedure.is_signal_frame else b"\0")
        if self.version >= 4:
            out.data.write(bytes([out.word_size, 0]))
        out.uleb(1)
        out.sleb(-out.word_size)
        if self.version == 1:
            out.byte(procedure.return_column)
        else:
            out.uleb(procedure.return_column)
        if self.for_exceptions:
            out.uleb((1 + personality.size if personality else 0) + (2 if lsda else 1))
            if personality:
                out.byte(personality.encoding)
                self._write_pointer(personality)
            if lsda:
                out.byte(lsda.encoding)
            out.byte(_PC_RELATIVE_WORD)
        if not procedure.simple:
            out.data.write(bytes([codes.DW_CFA_def_cfa, SP, 0]))
        self._pad(self.alignment)
        out.close_length(length)
        return label

    def _write_entry(self, procedure: Procedure, common: Symbol, is_last: bool) -> None:
        out, part, lsda = self.out, procedure.part, procedure.lsda
        start, end = part.label(procedure.start), part.label(procedure.end)
        length = out.open_length()
        if self.for_exceptions:
            out.integer(len(out.data) - common.position, 4)
            self._write_pointer(Pointer(_PC_RELATIVE_WORD, Value(start, None, 0), out.word_size))
            out.value(Value(end, start, 0), 4)
            out.uleb(lsda.size if lsda else 0)
            if lsda:
                self._write_pointer(lsda)
        else:
            out.offset(common)
            out.address(start)
            out.value(Value(end, start, 0), out.word_size)
        self._write_instructions(procedure, start)
        self._pad(out.word_size if is_last else self.alignment)
        out.close_length(length)

    def _write_instructions(self, procedure: Procedure, label: Symbol) -> None:
        part, position = procedure.part, procedure.start
        address = part.address(position)
        for index, following in enumerate(procedure.positions):
            if following != position:
                reached = part.address(following)
                difference = None
                if part.section.may_shrink(address, reached):
                    start = label if label.position == position else part.label(position)
                    label = part.label(following)
                    difference = Value(label, start, 0)
                self._advance(reached - address, difference)
                position, address = following, reached
            self.out.data.write(procedure.instructions[index])
            if procedure.appended and index in procedure.appended:
                self._write_appended(procedure.appended[index])

    def _advance(self, distance: int, difference: Value | None) -> None:
        """`difference` is given where the distance may shrink; the field is wide enough as it stands."""
        out = self.out
        if distance < 64:
            if difference is not None:
                out.fixup(kinds.DIFFERENCE_6, difference)
            out.byte(codes.DW_CFA_advance_loc | (distance if difference is None else 0))
            return
        size = 1 if distance < 1 << 8 else 2 if distance < 1 << 16 else 4
        out.byte(_LONG_ADVANCES[size])
        if difference is not None:
            out.fixup(kinds.DIFFERENCE[size], difference)
        out.integer(distance if difference is None else 0, size)

    def _write_appended(self, item: Pointer | Symbol | Value) -> None:
        if isinstance(item, Pointer):
            self._write_pointer(item)
        elif isinstance(item, Value):
            self.out.value(item, 1)
        elif self.for_exceptions:
            if item.is_defined():
                raise Problem(f"{describe(item)} is already defined").at(self.out.location)
            item.place(self.out.part, len(self.out.data))

    def _write_pointer(self, pointer: Pointer) -> None:
        out, size, value = self.out, pointer.size, pointer.value
        if not pointer.encoding & PC_RELATIVE:
            out.value(value, size)
        elif size in kinds.PC_RELATIVE:
            out.fixup(kinds.PC_RELATIVE[size], value)
            out.integer(0, size)
        elif value.minus is None:
            out.value(Value(value.plus, out.here(), value.addend), size)
        else:
            raise Problem("a pc-relative pointer cannot be a difference").at(out.location)

    def _pad(self, boundary: int) -> None:
        self.out.integer(codes.DW_CFA_nop, -self.out.part.end() % boundary)
