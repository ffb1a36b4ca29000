"""Parsing and encoding machine instructions."""

from typing import Final

from librt.strings import write_u32_le
from mypy_extensions import mypyc_attr

from larch_relax.arch import instructions as isa
from larch_relax.arch import relocations as r
from larch_relax.arch.instructions import MACHINES, Instruction, Operand
from larch_relax.arch.registers import BANKS
from larch_relax.assembler import kinds
from larch_relax.assembler.arithmetic import OPERANDS, wrap
from larch_relax.assembler.encoding import check_range
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.model import FixupKind, Value
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.scanner import COMMA, END, Scanner
from larch_relax.assembler.statements import Statement
from larch_relax.assembler.text import TextCache
from larch_relax.assembler.unit import Unit
from larch_relax.gnu_options import suggestion

MODIFIERS: Final = r.BY_MODIFIER | {"plt": r.B26}
_PERCENT: Final = ord("%")
_OPENING: Final = ord("(")
_MARKED: Final = (r.CALL36, r.CALL30, r.TLS_LE_HI20_R, r.TLS_LE_ADD_R, r.TLS_LE_LO12_R)
"""A linker can relax these wherever they stand. Other modifiers may be part of any sequence."""
_ONLY_ON: Final = {
    "call36": ("pcaddu18i",),
    "call30": ("pcaddu12i",),
    "desc_call": ("jirl",),
    "desc_ld": ("ld.d", "ld.w"),
    "le_add_r": ("add.d", "add.w"),
}


@mypyc_attr(acyclic=True)
class Word(Statement):
    """An instruction that needs no fixup."""

    def __init__(self, word: int) -> None:
        self.is_instruction = True
        self.word = word

    def run(self, unit: Unit) -> None:
        write_u32_le(unit.part.data, self.word)


class Modifier:
    def __init__(self, name: str) -> None:
        self.row = MODIFIERS[name]
        self.kind = kinds.relocation(self.row.number)
        self.marked = self.row in _MARKED
        self.folded = self.kind in kinds.FOLDED


class Form:
    """How one mnemonic is written: an instruction, or an alias that fixes or reorders its operands."""

    def __init__(self, name: str, row: Instruction, opcode: int, operands: list[Operand]) -> None:
        self.name = name
        self.row = row
        self.opcode = opcode
        self.operands = operands
        self.is_atomic = row.name.startswith("am")
        self.has_rule = self.is_atomic or row.name.startswith("bstr") or row.name.endswith("csrxchg")
        self.is_pcaddi = row.name == "pcaddi"
        self.deferred = [kinds.in_operand(operand) for operand in operands]
        self._modifiers: dict[str, Modifier] = {}

    def modifier(self, name: str, operand: Operand | None) -> Modifier:
        modifier = self._modifiers.get(name)
        if modifier is None or (operand is not None and operand is not self.operands[-1]):
            if name not in MODIFIERS:
                raise Problem(f"unknown modifier {quoted('%' + name)}{suggestion(name, MODIFIERS)}")
            if not self._takes(name, operand):
                raise Problem(f"%{name} does not fit this operand of {self.name}")
            modifier = self._modifiers[name] = Modifier(name)
        return modifier

    def _takes(self, name: str, operand: Operand | None) -> bool:
        if operand is not None and operand is not self.operands[-1]:
            return False
        if name in _ONLY_ON or operand is None:
            return self.row.name in _ONLY_ON.get(name, ())
        if self.row.name == "jirl":
            return name in ("pc_lo12", "b16")
        places = [(part.width, part.at) for part in MODIFIERS[name].field.slices]
        return places == [(width, at) for _, width, at in operand.slices]


class _Register:
    def __init__(self, bank: dict[str, int], number: int) -> None:
        self.bank = bank
        self.number = number


class InstructionParser:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit, machine: str) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit
        self.machine = machine
        self._general = isa.operand("rd")
        self._recent_registers: TextCache[_Register] = TextCache(1)

    def row(self, name: str, written: str) -> Instruction:
        row = isa.instruction(name)
        if MACHINES.index(row.machine) > MACHINES.index(self.machine):
            raise Problem(f"{written} needs {row.machine.upper()}, but the machine is {self.machine.upper()}")
        return row

    def parse(self, form: Form) -> Statement:
        """Adds the fixups itself; the statement only writes the word."""
        scanner = self.scanner
        word = form.opcode
        for index, operand in enumerate(form.operands):
            if scanner.char == END:
                raise _wrong_count(form, scanner)
            if index:
                scanner.expect(COMMA)
            if operand.registers is not None:
                word |= operand.encode(self._register(operand, operand.registers))
            elif scanner.char == _PERCENT:
                word |= self._modified(form, operand)
            elif scanner.char == _OPENING and scanner.following() == _PERCENT:
                # Macros put their arguments in parentheses.
                scanner.expect(ord("("))
                word |= self._modified(form, operand)
                scanner.expect(ord(")"))
            else:
                word |= self._immediate(form, operand, form.deferred[index])
        if scanner.char != END and scanner.more():
            self._extra_operand(form)
        if form.has_rule:
            _check_rule(form, word)
        return Word(word)

    def general_register(self) -> int:
        assert self._general.registers is not None
        return self._register(self._general, self._general.registers)

    def _register(self, operand: Operand, registers: dict[str, int]) -> int:
        name = self.scanner.word_span()
        register = self._recent_registers.get(name.codes, name.start, name.end)
        if register is None or register.bank is not registers:
            register = _Register(registers, self._look_up_register(name.string(), operand, registers))
            self._recent_registers.put(name.codes, name.start, name.end, register)
        return register.number

    def _look_up_register(self, name: str, operand: Operand, registers: dict[str, int]) -> int:
        if name.lower() in registers:
            return registers[name.lower()]
        if not name:
            raise self.scanner.expected(operand.description)
        hint = suggestion(name if name.startswith("$") else "$" + name, registers)
        raise Problem(f"expected {operand.description}, found {quoted(name)}{hint}")

    def _immediate(self, form: Form, operand: Operand, deferred: FixupKind) -> int:
        if self.is_register_next():
            raise self.scanner.expected("a label" if operand.branch_type else "a number")
        value = self.expressions.value(OPERANDS)
        if not value.is_constant():
            is_address = form.is_pcaddi and value.minus is None
            self.unit.add_fixup(kinds.relocation(r.PCREL20_S2.number) if is_address else deferred, value)
            return 0
        constant = wrap(value.addend)
        check_range(form.name, operand, constant)
        if operand.branch_type or form.is_pcaddi:
            # The number is a distance in code.
            self.expressions.used_symbols = True
            self.unit.spans.append(Value(self.unit.here(), None, constant * (4 if form.is_pcaddi else 1)))
        return operand.encode(constant)

    def is_register_next(self) -> bool:
        if self.scanner.char != ord("$"):
            return False
        start = self.scanner.position
        name = self.scanner.word()
        self.scanner.move_to(start)
        return any(name.lower() in registers for _, registers in BANKS.values())

    def _modified(self, form: Form, operand: Operand | None) -> int:
        scanner = self.scanner
        start = scanner.position
        scanner.expect(ord("%"))
        modifier = form.modifier(scanner.word(), operand)
        if scanner.char != ord("("):
            raise scanner.expected("'('")
        # The parentheses parse as part of the expression, so `%pc_hi20(s)+4` is `%pc_hi20(s+4)`.
        opening = scanner.position
        value = self.expressions.value(OPERANDS)
        scanner.operand_start = start
        if modifier.folded and value.is_constant():
            if not scanner.text[opening : scanner.position].rstrip().endswith(")"):
                raise Problem("put the whole number inside the modifier's parentheses")
            return int(modifier.row.field.insert(0, value.addend))
        if value.is_constant() and modifier.row.target not in (r.Target.SYMBOL, r.Target.CALL):
            raise Problem("this modifier needs a symbol")
        self.expressions.used_symbols = True
        is_branch = operand is not None and operand.branch_type and not value.is_constant()
        self.unit.add_fixup(form.deferred[-1] if is_branch else modifier.kind, value, modifier.marked)
        return 0

    def _extra_operand(self, form: Form) -> None:
        """`%le_add_r` on an add, or the offset of 0 that compilers write on an atomic access."""
        if self.scanner.char == ord("%") and form.name in _ONLY_ON["le_add_r"]:
            self._modified(form, None)
        elif not form.name.startswith(("am", "sc.q", "llacq", "screl")):
            raise _wrong_count(form, self.scanner)
        elif self.expressions.constant(OPERANDS):
            raise Problem(f"{form.name} takes no offset but 0")


def _wrong_count(form: Form, scanner: Scanner) -> Problem:
    notations = ", ".join(operand.notation.partition("@")[0] for operand in form.operands)
    return Problem(
        f"{form.name} takes {'the operands ' + notations if notations else 'no operands'}", scanner.position
    )


def _check_rule(form: Form, word: int) -> None:
    rd, rj, rk = word & 31, word >> 5 & 31, word >> 10 & 31
    if form.is_atomic:
        if rd and rd in (rj, rk):
            raise Problem(f"the destination of {form.name} must differ from its other registers, or be $zero")
    elif form.name.startswith("bstr"):
        mask = form.operands[2].high
        if word >> 16 & mask < word >> 10 & mask:
            raise Problem(f"the high bit of {form.name} must not be below its low bit")
    elif rj < 2:
        raise Problem(f"the mask of {form.name} cannot be in $r0 or $r1")
