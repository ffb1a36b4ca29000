"""Filling in the fixups that come to numbers, and turning the others into relocations."""

from librt.strings import BytesWriter

from larch_relax.arch import relocations as r
from larch_relax.arch.instructions import Operand
from larch_relax.assembler import kinds
from larch_relax.assembler.arithmetic import wrap
from larch_relax.assembler.encoding import check_fit, check_range
from larch_relax.assembler.evaluator import Evaluator, in_one_section, may_change
from larch_relax.assembler.layout import branch_distance
from larch_relax.assembler.model import Fixup, FixupKind, Section, Symbol, Value
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.report import Report
from larch_relax.assembler.symtab import SymbolWriter
from larch_relax.elf import constants as elf


class Relocator:
    def __init__(
        self, evaluator: Evaluator, symbols: SymbolWriter, report: Report, thin_add_sub: bool
    ) -> None:
        self.evaluator = evaluator
        self.symbols = symbols
        self.report = report
        self.thin_add_sub = thin_add_sub

    def apply(self, section: Section, data: BytesWriter, fixups: list[Fixup]) -> list[Fixup]:
        """Gives those that the linker must see, each now with its final kind, symbols and addend."""
        kept: list[Fixup] = []
        is_empty = section.type == elf.SHT_NOBITS
        for fixup in fixups:
            try:
                if is_empty and not kinds.is_marker(fixup.kind):
                    raise Problem("this section can hold only zeros")
                if self._resolve(fixup, section, data):
                    kept.append(fixup)
            except Problem as problem:
                self.report.error(fixup.location, problem)
        return kept

    def _resolve(self, fixup: Fixup, section: Section, data: BytesWriter) -> bool:
        kind = fixup.kind
        value = self.evaluator.resolve(fixup)
        if kind is kinds.ULEB or kind is kinds.SLEB:
            return self._leb(fixup, value, data)
        if kind.size:
            return self._datum(fixup, value, section, data)
        if kind.minus_type:
            return self._keep(fixup, kind, value)
        if kind.operand is not None:
            return self._operand(fixup, kind.operand, value, section, data)
        if value.minus is not None:
            value = Value(None, None, self.evaluator.constant(value))
        if value.plus is None and kind in kinds.FOLDED:
            _merge(data, fixup.offset, int(r.BY_NUMBER[kind.type].field.insert(0, value.addend)), 4)
            return False
        return self._keep(fixup, kind, value)

    def _leb(self, fixup: Fixup, value: Value, data: BytesWriter) -> bool:
        """A zero of the right length is there already."""
        signed = fixup.kind is kinds.SLEB
        number = self.evaluator.leb_number(value, signed)
        if not signed and may_change(value):
            if number < 0:
                raise Problem(f"an unsigned distance in relaxable code cannot be {number}")
            return self._keep(fixup, kinds.DIFFERENCE_ULEB, value)
        if number < 0 and not signed:
            number += 1 << 64
        offset, more = fixup.offset, True
        while more:
            more = data[offset] != 0
            _merge(data, offset, number & 0x7F, 1)
            offset, number = offset + 1, number >> 7
        return False

    def _datum(self, fixup: Fixup, value: Value, section: Section, data: BytesWriter) -> bool:
        plus, minus, size = value.plus, value.minus, fixup.kind.size
        if value.is_constant() or size > 8 or (in_one_section(plus, minus) and not may_change(value)):
            number = self.evaluator.constant(value)
            check_fit(number, size)
            _merge(data, fixup.offset, number, size)
            return False
        if minus is None:
            # There is no absolute relocation of one or two bytes, but adding to zero does the same.
            return self._keep(fixup, fixup.kind if size >= 4 else kinds.DIFFERENCE[size], value)
        is_near = minus.part is not None and minus.part.section is section and size in kinds.PC_RELATIVE
        if is_near and plus is not None and not in_one_section(plus, minus):
            gap = fixup.offset - minus.address()
            if not gap or (self.thin_add_sub and not section.may_shrink(minus.address(), fixup.offset)):
                return self._keep(fixup, kinds.PC_RELATIVE[size], Value(plus, None, value.addend + gap))
        if plus is not None and minus is not None and in_one_section(plus, minus):
            # The linker's arithmetic wraps silently, and the distance may not shrink at all.
            check_fit(plus.address() - minus.address() + value.addend, size)
        return self._keep(fixup, kinds.DIFFERENCE[size], value)

    def _operand(
        self, fixup: Fixup, operand: Operand, value: Value, section: Section, data: BytesWriter
    ) -> bool:
        if not operand.branch_type or value.minus is not None:
            number = wrap(self.evaluator.constant(value))
            check_range("this operand", operand, number)
            _merge(data, fixup.offset, operand.encode(number), 4)
            return False
        distance = branch_distance(fixup, section, fixup.offset, self.evaluator)
        if distance is None:
            return self._keep(fixup, fixup.kind, value)
        check_range("a branch's distance", operand, distance)
        is_private = _is_private(fixup.plus) and _is_private(value.plus)
        if not is_private or section.may_shrink(fixup.offset, fixup.offset + distance):
            return self._keep(fixup, fixup.kind, value)
        _merge(data, fixup.offset, operand.encode(distance), 4)
        return False

    def _keep(self, fixup: Fixup, kind: FixupKind, value: Value) -> bool:
        plus, addend, named = value.plus, value.addend, fixup.plus
        is_weak = False
        if named is not None and named.formula is not None:
            is_weak = named.traits is not None and named.traits.weak_reference
            # A name for a place or a number is a symbol in its own right, with its own binding.
            if named.name and not is_weak and _can_stand_for(named.formula.result, value):
                plus, addend = named, addend - named.formula.result.addend
        self.symbols.check_addend(addend)
        fixup.kind, fixup.addend = kind, addend
        fixup.plus = None if plus is None else self.symbols.use(plus, is_weak, kind.is_thread_local)
        fixup.minus = None if value.minus is None else self.symbols.use(value.minus, False, False)
        return True


def _can_stand_for(definition: Value, value: Value) -> bool:
    """Whether a symbol with this definition can be the one that the value's relocation names."""
    if definition.minus is not None or definition.plus is not value.plus:
        return False
    return value.plus is None or value.plus.part is not None


def _is_private(symbol: Symbol | None) -> bool:
    """Whether a reference goes to the symbol's own address, whatever the linker does."""
    if symbol is None or symbol.traits is None:
        return True
    return not symbol.is_exported() and symbol.traits.type != elf.STT_GNU_IFUNC


def _merge(data: BytesWriter, offset: int, bits: int, size: int) -> None:
    for index in range(offset, offset + size):
        data[index] = int(data[index]) | bits & 0xFF
        bits >>= 8
