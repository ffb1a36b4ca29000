"""Defining symbols, and declaring their binding, type, size and version."""

from typing import Final

from larch_relax.assembler.directives.padding import AlignTo, Padding, add_space
from larch_relax.assembler.evaluator import linear
from larch_relax.assembler.model import UNDECLARED, ZERO, Formula, Symbol, Traits, Value, number
from larch_relax.assembler.problems import MAX_RESERVED, Problem, quoted
from larch_relax.assembler.scanner import END, QUOTE, is_digit
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.symbols import Version
from larch_relax.assembler.text import Span
from larch_relax.elf import constants as elf
from larch_relax.gnu_options import suggestion

_TYPES: Final = {
    "function": elf.STT_FUNC,
    "func": elf.STT_FUNC,
    "object": elf.STT_OBJECT,
    "gnu_unique_object": elf.STT_OBJECT,
    "common": elf.STT_OBJECT,
    "tls_object": elf.STT_TLS,
    "tls": elf.STT_TLS,
    "gnu_indirect_function": elf.STT_GNU_IFUNC,
    "gnu_ifunc": elf.STT_GNU_IFUNC,
    "notype": elf.STT_NOTYPE,
}
_TYPES.update({str(type): type for type in _TYPES.values()})


class Symbols:
    def __init__(self, padding: Padding) -> None:
        self.padding = padding
        self.scanner = padding.scanner
        self.expressions = padding.expressions
        self.unit = padding.unit
        self.table = padding.unit.symbols

    def directives(self) -> dict[str, Handler]:
        return {
            ".globl": lambda: self.bind(elf.STB_GLOBAL),
            ".global": lambda: self.bind(elf.STB_GLOBAL),
            ".xdef": lambda: self.bind(elf.STB_GLOBAL),
            ".weak": lambda: self.bind(elf.STB_WEAK),
            ".local": lambda: self.bind(elf.STB_LOCAL),
            ".hidden": lambda: self.set_visibility(elf.STV_HIDDEN),
            ".internal": lambda: self.set_visibility(elf.STV_INTERNAL),
            ".protected": lambda: self.set_visibility(elf.STV_PROTECTED),
            ".set": lambda: self.assign(self._name_and_comma(), True),
            ".equ": lambda: self.assign(self._name_and_comma(), True),
            ".equiv": lambda: self.assign(self._name_and_comma(), False),
            ".eqv": lambda: self.assign_lazily(self._name_and_comma()),
            ".type": self.set_type,
            ".size": self.set_size,
            ".comm": lambda: self.common(False),
            ".common": lambda: self.common(False),
            ".tls_common": lambda: self.common(False, elf.STT_TLS),
            ".lcomm": lambda: self.common(True),
            ".symver": self.version,
            ".weakref": self.weak_reference,
        }

    def label(self, name: Span) -> None:
        if is_digit(name.codes[name.start]):
            name = Span(self._numbered(name.string()))
        elif self.table.dollar_labels and not name.string().startswith(".L"):
            self.table.dollar_labels.clear()
        symbol, part = self.table.at(name), self.unit.part
        if not symbol.is_defined():
            self._place_here(symbol)
        elif symbol.part is not part or symbol.position != len(part.data):
            self._place_here(self._to_define(symbol, False))

    def _numbered(self, name: str) -> str:
        if not name.removesuffix("$").isdecimal():
            return name
        if name in self.table.dollar_labels:
            raise Problem(f"{quoted(name)} is already defined")
        if name.endswith("$"):
            self.table.dollar_labels.add(name)
        return self.table.count_numeric(name)

    def _to_define(self, symbol: Symbol, redefinable: bool) -> Symbol:
        if self.expressions.lazy and symbol.name in self.expressions.lazy:
            raise Problem(f"{quoted(symbol.name)} is already defined")
        return self.table.to_define(symbol, redefinable)

    def _place_here(self, symbol: Symbol) -> None:
        part = self.unit.part
        if part.section.name:
            symbol.place(part, len(part.data))
        else:
            symbol.formula = Formula("", number(part.end()), ZERO, 0)

    def assign(self, name: Span, redefinable: bool) -> None:
        scanner = self.scanner
        if name.is_dot():
            self.padding.org()
        elif scanner.char == ord(".") and scanner.following() == END:
            scanner.expect(ord("."))
            self.expressions.used_symbols = True
            self._place_here(self._to_define(self.table.at(name), redefinable))
        else:
            # The expression's own names will take the span.
            own_name = name.string()
            value = _without_old_self(own_name, self.expressions.value())
            symbol = self._to_define(self.table.get(own_name), redefinable)
            self.table.set_formula(symbol, Formula("", value, ZERO, self.unit.location()))

    def assign_lazily(self, name: Span) -> None:
        """Uses that came before, and the symbol table, get the value that the expression has here."""
        own_name, text = name.string(), self.scanner.remainder()
        self.assign(name, False)
        if self.expressions.used_symbols and own_name != ".":
            self.expressions.lazy[own_name] = text

    def _name_and_comma(self) -> Span:
        name = self.scanner.name_span()
        self.scanner.comma()
        return name

    def _traits(self, name: Span) -> Traits:
        return self.table.at(name).declare(self.unit.location())

    def _listed(self) -> list[Traits]:
        listed = [self._traits(self.scanner.name_span())]
        while self.scanner.more() and self.scanner.char != END:
            listed.append(self._traits(self.scanner.name_span()))
        return listed

    def bind(self, binding: int) -> None:
        for traits in self._listed():
            if traits.common_alignment and binding == elf.STB_WEAK:
                raise Problem("a symbol cannot be both weak and common")
            # Weak and unique outrank the others, whichever comes first. A common symbol stays global.
            if traits.binding not in (elf.STB_WEAK, elf.STB_GNU_UNIQUE) and not traits.common_alignment:
                traits.binding = binding

    def set_visibility(self, visibility: int) -> None:
        for traits in self._listed():
            traits.visibility = visibility

    def set_type(self) -> None:
        scanner = self.scanner
        traits = self._traits(scanner.name_span())
        scanner.more()
        if scanner.char == ord("@") or scanner.char == ord("%"):
            scanner.expect(scanner.char)
        name = scanner.name().lower().removeprefix("stt_")
        if name not in _TYPES:
            raise Problem(f"unknown symbol type {quoted(name)}{suggestion(name, _TYPES)}")
        # An IFUNC is a kind of function, and a thread-local variable a kind of object.
        if (traits.type, _TYPES[name]) not in (
            (elf.STT_GNU_IFUNC, elf.STT_FUNC),
            (elf.STT_TLS, elf.STT_OBJECT),
        ):
            traits.type = _TYPES[name]
        if name == "gnu_unique_object":
            traits.binding = elf.STB_GNU_UNIQUE

    def set_size(self) -> None:
        traits = self._traits(self._name_and_comma())
        traits.size, traits.size_location = self.expressions.value(), traits.location

    def common(self, is_local: bool, type: int = elf.STT_OBJECT) -> None:
        symbol = self.table.at(self.scanner.name_span())
        self.scanner.more()
        size = self.expressions.ranged("the size", 0, MAX_RESERVED)
        # GNU as rounds the size down to a power of two for .lcomm, and up for .comm.
        natural = (
            min(1 << (size >> 1).bit_length(), 8) if is_local else min(1 << max(size - 1, 0).bit_length(), 16)
        )
        boundary = self.padding.boundary(0) if self.scanner.more() else 0
        if not symbol.is_common():
            symbol = self._to_define(symbol, False)
        traits = symbol.declare(self.unit.location())
        if traits.common_alignment and traits.size is not None:
            if size != traits.size.addend:
                self.unit.reader.warn(
                    f"{quoted(symbol.name)} had a size of {traits.size.addend}; the larger holds"
                )
            size = max(size, traits.size.addend)
        traits.size, traits.type = number(size), traits.type or type
        if not symbol.is_common() and (is_local or traits.binding == elf.STB_LOCAL):
            self._allocate(symbol, size, boundary or (natural if is_local else 1))
            return
        if traits.binding == elf.STB_WEAK:
            raise Problem(f"{quoted(symbol.name)} cannot be both weak and common")
        traits.common_alignment = max(traits.common_alignment, boundary or natural)
        if traits.binding == UNDECLARED:
            traits.binding = elf.STB_GLOBAL

    def _allocate(self, symbol: Symbol, size: int, boundary: int) -> None:
        """In a subsection of its own, so that it does not split what the source puts in .bss."""
        unit, current = self.unit, self.unit.part
        is_thread_local = symbol.traits is not None and symbol.traits.type == elf.STT_TLS
        unit.part = unit.section(".tbss" if is_thread_local else ".bss").part(1)
        AlignTo(boundary, 0, b"").run(unit)
        self._place_here(symbol)
        add_space(unit, number(size), b"\0")
        unit.part = current

    def version(self) -> None:
        scanner = self.scanner
        symbol = self.table.at(self._name_and_comma())
        name = scanner.quoted_name() if scanner.char == QUOTE else "".join(scanner.until(",").split())
        if "@" not in name[1:] or "\0" in name:
            raise Problem(f"expected name@version, found {quoted(name)}")
        action = scanner.word() if scanner.more() else ""
        if action not in ("", "local", "hidden", "remove"):
            raise Problem(f"expected local, hidden or remove, found {quoted(action)}")
        self.table.versions.append(Version(symbol, name, action, self.unit.location()))

    def weak_reference(self) -> None:
        name = self._name_and_comma().string()
        target = self.table.at(self.scanner.name_span())
        symbol = self._to_define(self.table.get(name), False)
        self.table.set_formula(symbol, Formula("", Value(target, None, 0), ZERO, self.unit.location()))
        symbol.declare(self.unit.location()).weak_reference = True


def _without_old_self(name: str, value: Value) -> Value:
    """Keeps `x = x + 8`, said many times, from making a chain that every use must walk."""
    old = value.plus
    if old is None or old.formula is None or old.formula.operator or old.name != name:
        return value
    return linear("+", old.formula.left, Value(None, value.minus, value.addend)) or value
