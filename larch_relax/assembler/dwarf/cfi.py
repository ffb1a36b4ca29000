"""The `.cfi_*` directives, which record each procedure's call frame instructions."""

from typing import Final

from larch_relax.arch.registers import RA, dwarf_number
from larch_relax.assembler.dwarf import codes
from larch_relax.assembler.encoding import check_fit, leb
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.model import Part, Symbol, Value
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.scanner import END, Scanner, in_name
from larch_relax.assembler.statements import Handler, Statement
from larch_relax.assembler.unit import Unit

_OMITTED: Final = 0xFF
PC_RELATIVE: Final = 0x10
_POINTER_SIZES: Final = {0x0: 0, 0x2: 2, 0x3: 4, 0x4: 8, 0xA: 2, 0xB: 4, 0xC: 8}
"""By the low bits of a pointer's encoding; 0 is the machine's word."""
_SECTIONS: Final = (".eh_frame", ".debug_frame")


class Pointer:
    def __init__(self, encoding: int, value: Value, word_size: int) -> None:
        self.encoding = encoding
        self.size = _POINTER_SIZES[encoding & 0xF] or word_size
        self.value = value


class Procedure:
    def __init__(self, part: Part, simple: bool, sections: set[str], location: int) -> None:
        self.part = part
        self.start = self.end = len(part.data)
        self.simple = simple
        self.sections = sections
        self.location = location
        self.positions: list[int] = []
        self.instructions: list[bytes] = []
        self.appended: dict[int, Pointer | Symbol | Value] = {}
        """By index, what follows some instructions: an address, a label, or a byte that is not known yet."""
        self.personality: Pointer | None = None
        self.lsda: Pointer | None = None
        self.is_signal_frame = False
        self.return_column = RA
        self.cfa_offset = 0
        self.remembered_offsets: list[int] = []


class Step(Statement):
    """One call frame instruction, and what it makes the CFA's offset."""

    def __init__(self, procedures: "Procedures", instruction: bytes, cfa_offset: int | None = None) -> None:
        super().__init__()
        self.procedures = procedures
        self.instruction = instruction
        self.cfa_offset = cfa_offset

    def run(self, unit: Unit) -> None:
        procedure = self.procedures.current()
        procedure.positions.append(len(unit.part.data))
        procedure.instructions.append(self.instruction)
        if self.cfa_offset is not None:
            procedure.cfa_offset = self.cfa_offset


class Procedures:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit
        self.all: list[Procedure] = []
        self.sections = {".eh_frame"}
        self._used_sections: set[str] = set()
        """As in GNU as, a table that has one procedure also gets all the later ones."""
        self._open: dict[Part, Procedure] = {}

    def directives(self) -> dict[str, Handler]:
        return {
            ".cfi_sections": self.choose_sections,
            ".cfi_startproc": self.start,
            ".cfi_endproc": self.end,
            ".cfi_personality": self.set_personality,
            ".cfi_lsda": self.set_lsda,
            ".cfi_signal_frame": self.set_signal_frame,
            ".cfi_return_column": self.set_return_column,
            ".cfi_def_cfa": self.define_cfa,
            ".cfi_def_cfa_offset": lambda: self.set_cfa_offset(self.expressions.constant()),
            ".cfi_adjust_cfa_offset": lambda: self.set_cfa_offset(
                self._cfa_offset() + self.expressions.constant()
            ),
            ".cfi_def_cfa_register": lambda: self.each_register(codes.DW_CFA_def_cfa_register),
            ".cfi_undefined": lambda: self.each_register(codes.DW_CFA_undefined),
            ".cfi_same_value": lambda: self.each_register(codes.DW_CFA_same_value),
            ".cfi_restore": lambda: self.each_register(codes.DW_CFA_restore_extended),
            ".cfi_offset": lambda: self.saved_at(0),
            ".cfi_rel_offset": lambda: self.saved_at(self._cfa_offset()),
            ".cfi_val_offset": self.value_is,
            ".cfi_register": self.saved_in,
            ".cfi_remember_state": self.remember_state,
            ".cfi_restore_state": self.restore_state,
            ".cfi_window_save": lambda: Step(self, bytes([codes.DW_CFA_GNU_window_save])),
            ".cfi_negate_ra_state": lambda: Step(self, bytes([codes.DW_CFA_GNU_window_save])),
            ".cfi_escape": self.escape,
            ".cfi_label": self.label,
            ".cfi_val_encoded_addr": self.value_is_address,
        }

    def current(self) -> Procedure:
        procedure = self._open.get(self.unit.part)
        if procedure is None:
            raise Problem("no .cfi_startproc is open in this section")
        return procedure

    def finish(self) -> None:
        for procedure in self._open.values():
            self.unit.reader.report.error(
                procedure.location, Problem("this .cfi_startproc has no .cfi_endproc")
            )

    def choose_sections(self) -> None:
        self.sections = set()
        while self.scanner.char != END:
            name = self.scanner.name()
            if name not in _SECTIONS:
                raise Problem(f"expected {' or '.join(_SECTIONS)}, found {quoted(name)}")
            self.sections.add(name)
            self.scanner.more()

    def start(self) -> None:
        part = self.unit.part
        if part in self._open:
            raise Problem("the .cfi_startproc before this one has no .cfi_endproc")
        if not part.section.name:
            raise Problem("a procedure cannot be in a .struct")
        word = self.scanner.word()
        if word not in ("", "simple"):
            raise Problem(f"expected 'simple' or nothing, found {quoted(word)}")
        if not self.sections <= self._used_sections:
            self._used_sections = self._used_sections | self.sections
        self._open[part] = Procedure(part, bool(word), self._used_sections, self.unit.location())
        self.all.append(self._open[part])

    def end(self) -> None:
        procedure = self.current()
        procedure.end = len(procedure.part.data)
        del self._open[procedure.part]

    def set_personality(self) -> None:
        self.current().personality = self._pointer()

    def set_lsda(self) -> None:
        self.current().lsda = self._pointer()

    def set_signal_frame(self) -> None:
        self.current().is_signal_frame = True

    def set_return_column(self) -> None:
        column = self._register()
        if column > 255 and self.unit.options.cie_version == 1:
            raise Problem(f"the return column must be 0..255, not {column}")
        self.current().return_column = column

    def _pointer(self) -> Pointer | None:
        encoding = self.expressions.ranged("an encoding", 0, 255)
        if encoding == _OMITTED:
            return None
        if encoding & 0x70 not in (0, PC_RELATIVE) or encoding & 0xF not in _POINTER_SIZES:
            raise Problem(
                f"the encoding {encoding:#x} is not an absolute or pc-relative one of 2, 4 or 8 bytes"
            )
        self.scanner.comma()
        return Pointer(encoding, self.expressions.value(), self.unit.word_size)

    def _register(self) -> int:
        scanner, start = self.scanner, self.scanner.position
        if in_name(scanner.char):
            found = dwarf_number("$" + scanner.word().removeprefix("$"))
            if found is not None:
                return found
            scanner.move_to(start)
        return self.expressions.ranged("a register's number", 0, 0xFFFF)

    def _cfa_offset(self) -> int:
        self.expressions.used_symbols = True
        return self.current().cfa_offset

    def _factored(self, offset: int) -> int:
        if offset % self.unit.word_size:
            raise Problem(f"the offset {offset} must be a multiple of {self.unit.word_size}")
        return offset // -self.unit.word_size

    def _offset_operand(self, opcode: int, signed_opcode: int, register: bytes, offset: int) -> bytes:
        """An offset of the CFA is factored only when it is negative."""
        if offset < 0:
            return bytes([signed_opcode]) + register + leb(self._factored(offset), True)
        return bytes([opcode]) + register + leb(offset)

    def define_cfa(self) -> Step:
        register = leb(self._register())
        self.scanner.comma()
        offset = self.expressions.constant()
        return Step(
            self,
            self._offset_operand(codes.DW_CFA_def_cfa, codes.DW_CFA_def_cfa_sf, register, offset),
            offset,
        )

    def set_cfa_offset(self, offset: int) -> Step:
        opcode, signed_opcode = codes.DW_CFA_def_cfa_offset, codes.DW_CFA_def_cfa_offset_sf
        return Step(self, self._offset_operand(opcode, signed_opcode, b"", offset), offset)

    def each_register(self, opcode: int) -> Step:
        instructions = b""
        while True:
            register = self._register()
            is_short = opcode == codes.DW_CFA_restore_extended and register < 64
            instructions += (
                bytes([codes.DW_CFA_restore | register]) if is_short else bytes([opcode]) + leb(register)
            )
            if not self.scanner.more():
                return Step(self, instructions)

    def _register_and_slot(self, base: int) -> tuple[int, int]:
        register = self._register()
        self.scanner.comma()
        return register, self._factored(self.expressions.constant() - base)

    def saved_at(self, base: int) -> Step:
        register, slot = self._register_and_slot(base)
        if slot >= 0 and register < 64:
            return Step(self, bytes([codes.DW_CFA_offset | register]) + leb(slot))
        return Step(self, bytes([codes.DW_CFA_offset_extended_sf]) + leb(register) + leb(slot, True))

    def value_is(self) -> Step:
        register, slot = self._register_and_slot(0)
        opcode = codes.DW_CFA_val_offset_sf if slot < 0 else codes.DW_CFA_val_offset
        return Step(self, bytes([opcode]) + leb(register) + leb(slot, slot < 0))

    def saved_in(self) -> Step:
        register = self._register()
        self.scanner.comma()
        return Step(self, bytes([codes.DW_CFA_register]) + leb(register) + leb(self._register()))

    def remember_state(self) -> Step:
        self.current().remembered_offsets.append(self._cfa_offset())
        return Step(self, bytes([codes.DW_CFA_remember_state]))

    def restore_state(self) -> Step:
        self.expressions.used_symbols = True
        remembered = self.current().remembered_offsets
        if not remembered:
            raise Problem(".cfi_restore_state has no .cfi_remember_state before it")
        return Step(self, bytes([codes.DW_CFA_restore_state]), remembered.pop())

    def _append(self, instruction: bytes, item: Pointer | Symbol | Value) -> None:
        procedure = self.current()
        procedure.appended[len(procedure.instructions)] = item
        Step(self, instruction).run(self.unit)

    def label(self) -> None:
        self._append(b"", self.unit.symbols.get(self.scanner.name()))

    def value_is_address(self) -> None:
        register = leb(self._register())
        self.scanner.comma()
        pointer = self._pointer()
        if pointer is None:
            raise Problem("the address cannot be omitted")
        operation = (
            [codes.DW_OP_GNU_encoded_addr, pointer.encoding] if pointer.encoding else [codes.DW_OP_addr]
        )
        expression = bytes([len(operation) + pointer.size, *operation])
        self._append(bytes([codes.DW_CFA_val_expression]) + register + expression, pointer)

    def escape(self) -> Step:
        known: list[int] = []
        while True:
            value = self.expressions.settled(self.expressions.value())
            if value.is_constant():
                check_fit(value.addend, 1)
                known.append(value.addend & 0xFF)
            else:
                self._append(bytes(known), value)
                known.clear()
            if not self.scanner.more():
                return Step(self, bytes(known))
