"""Alignment, `.space`, `.fill` and `.org`."""

from typing import Final

from larch_relax.arch.align import NOP, NOP_BYTES
from larch_relax.assembler import kinds
from larch_relax.assembler.encoding import check_fit
from larch_relax.assembler.evaluator import NotConstant
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.floats import pack_float
from larch_relax.assembler.layout import aim, padding_bytes
from larch_relax.assembler.model import ZERO, Align, Fill, Org, Value, number
from larch_relax.assembler.problems import MAX_ALIGN_POWER, MAX_RESERVED, Problem
from larch_relax.assembler.scanner import COMMA, END, Scanner
from larch_relax.assembler.statements import NOTHING, Handler, Statement
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf

_WRITTEN_AT_ONCE: Final = 1024
"""Longer runs become gaps, which take no memory until the end."""
_WIDTHS: Final = {"": 1, "w": 2, "l": 4}


class AlignTo(Statement):
    def __init__(self, boundary: int, limit: int, fill: bytes) -> None:
        super().__init__()
        self.boundary = boundary
        self.limit = limit if limit < boundary else 0
        self.fill = fill

    def run(self, unit: Unit) -> None:
        part = unit.part
        section, offset = part.section, part.end()
        section.alignment = max(section.alignment, self.boundary)
        if unit.options.ignore_start_align and part.number == 0 and not len(part.data):
            return
        gap = Align(self.boundary, self.limit, self.fill, unit.location())
        gap.size = gap.padding(offset)
        # Code shrinks by whole instructions, so a boundary of 4 or less holds wherever it held.
        if part.is_exact() and self.boundary <= (4 if section.is_code else _WRITTEN_AT_ONCE):
            if gap.size:
                unit.reserve(gap.size)
                part.data.write(padding_bytes(gap, section.is_code))
            return
        has_usable_limit = self.limit == 0 or (self.limit >= 4 and offset % 4 == 0)
        gap.relaxed = unit.relaxing() and self.boundary > 4 and not self.fill and has_usable_limit
        part.add_gap(gap, part.is_exact())


def add_space(unit: Unit, count: Value, pattern: bytes) -> None:
    part, size = unit.part, count.addend * len(pattern)
    if count.is_constant():
        if not 0 <= size <= MAX_RESERVED:
            raise Problem(f"the size must be 0..{MAX_RESERVED} bytes, not {size}")
        if part.section.type != elf.SHT_NOBITS:
            unit.reserve(size)
        if size <= (8 if part.section.type == elf.SHT_NOBITS else _WRITTEN_AT_ONCE):
            part.data.write(pattern * count.addend if size else b"")
            return
    part.add_gap(Fill(count, pattern, unit.location()), count.is_constant())


class Nops(Statement):
    def __init__(self, count: int) -> None:
        super().__init__(is_instruction=True)
        self.count = count

    def run(self, unit: Unit) -> None:
        add_space(unit, number(self.count), NOP_BYTES)


class Padding:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit

    def directives(self) -> dict[str, Handler]:
        table: dict[str, Handler] = {
            ".align": self._aligning(True, 1),
            ".fill": self.fill,
            ".org": self.org,
            ".nop": self.nops,
            ".ds.s": self._spacing(4),
            ".ds.d": self._spacing(8),
            ".dcb.s": lambda: self.floats(4),
            ".dcb.d": lambda: self.floats(8),
        }
        for suffix, width in _WIDTHS.items():
            table[".p2align" + suffix] = self._aligning(True, width)
            table[".balign" + suffix] = self._aligning(False, width)
        for suffix, width in ((".b", 1), ("", 2), (".w", 2), (".l", 4)):
            table |= dict.fromkeys((".ds" + suffix, ".dcb" + suffix), self._spacing(width))
        return table | dict.fromkeys((".space", ".skip", ".zero"), self._spacing(1))

    def _aligning(self, by_power: bool, width: int) -> Handler:
        return lambda: self.align(by_power, width)

    def _spacing(self, width: int) -> Handler:
        return lambda: self.space(width)

    def boundary(self, for_zero: int = 1) -> int:
        boundary = self.expressions.ranged("an alignment", 0, 1 << MAX_ALIGN_POWER) or for_zero
        if boundary & (boundary - 1):
            raise Problem(f"an alignment must be a power of two, not {boundary}")
        return boundary

    def align(self, by_power: bool, width: int) -> Statement:
        scanner, expressions = self.scanner, self.expressions
        if scanner.char == END:
            return NOTHING
        boundary = (
            1 << expressions.ranged("the power of two", 0, MAX_ALIGN_POWER) if by_power else self.boundary()
        )
        fill = b""
        if scanner.more() and scanner.char not in (COMMA, END):
            value = expressions.constant()
            # Older GCCs name the NOP as the fill of `.align`, although a fill is one byte.
            fill = b"" if value == NOP and width == 1 else _pattern(value, width)
        # A negative limit is a very large one to GNU as.
        return AlignTo(boundary, max(expressions.optional(0), 0), fill)

    def space(self, width: int) -> None:
        count = self.expressions.settled(self.expressions.value())
        scanner, unit = self.scanner, self.unit
        fill = self.expressions.value() if scanner.more() and scanner.char != END else ZERO
        if fill.is_constant() or not count.is_constant() or count.addend < 0:
            add_space(unit, count, _pattern(self.expressions.known(fill), width))
            return
        unit.reader.charge(count.addend)
        for _ in range(count.addend):
            unit.add_fixup(kinds.DATA[width], fill)
            unit.part.data.write(bytes(width))

    def floats(self, width: int) -> None:
        count = self.expressions.settled(self.expressions.value())
        add_space(self.unit, count, pack_float(self.scanner.rest() if self.scanner.more() else "0", width))

    def fill(self) -> None:
        count = self.expressions.settled(self.expressions.value())
        if self.scanner.char == COMMA and self.scanner.remainder()[1:].lstrip().startswith(","):
            raise Problem(
                "give the size of each item; GNU as takes an empty one for 0", self.scanner.position
            )
        width = self.expressions.optional(1)
        if not 0 <= width <= 8:
            raise Problem(f"the size of each item must be 0..8, not {width}")
        # As in every assembler since BSD's, the value has four bytes, and any above them are zero.
        pattern = (self.expressions.optional(0) & 0xFFFFFFFF).to_bytes(8, "little")[:width]
        if count.is_constant() and count.addend < 0:
            self.unit.reader.warn(f".fill does nothing with a count of {count.addend}")
            count = number(0)
        add_space(self.unit, count, pattern)

    def org(self) -> None:
        unit = self.unit
        target = self.expressions.value()
        if not unit.part.section.name:
            # In a .struct, places are numbers that count from its start.
            target = number(self.expressions.known(target) - unit.part.start)
        gap = Org(target, _pattern(self.expressions.optional(0), 1), unit.here(), unit.location())
        evaluator = self.expressions.evaluator
        evaluator.begin_query(unit.location())
        try:
            aim(gap, evaluator)
            gap.resize(gap.distance + evaluator.estimate(gap.anchor, gap.here))
        except NotConstant:
            unit.part.add_gap(gap, False)
            return
        if unit.part.section.is_code:
            unit.part.add_gap(gap, True)
        else:
            add_space(unit, number(gap.size), gap.fill)

    def nops(self) -> Statement:
        size = self.expressions.constant() if self.scanner.char != END else 4
        return Nops(max(1, (size + 3) // 4))


def _pattern(value: int, width: int) -> bytes:
    check_fit(value, width)
    return (value & ((1 << 8 * width) - 1)).to_bytes(width, "little")
