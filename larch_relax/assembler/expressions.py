"""Parsing expressions straight into values."""

from typing import Final

from larch_relax.assembler.arithmetic import (
    DIRECTIVES,
    OPERANDS,
    Grammar,
    calculate,
    calculate_wide,
    wrap,
)
from larch_relax.assembler.encoding import encode
from larch_relax.assembler.evaluator import Evaluator, NotConstant, linear
from larch_relax.assembler.model import ZERO, Formula, Symbol, Value, number
from larch_relax.assembler.problems import MAX_EXPRESSION_DEPTH, MAX_LITERAL_BITS, Problem, quoted
from larch_relax.assembler.scanner import (
    COMMA,
    END,
    QUOTE,
    Scanner,
    in_name,
    is_digit,
    read_escape,
)
from larch_relax.assembler.symbols import describe
from larch_relax.assembler.text import Span
from larch_relax.assembler.unit import Unit

_SECTION_OPERATORS: Final = (".startof.", ".sizeof.")


class Expressions:
    def __init__(self, scanner: Scanner, unit: Unit, evaluator: Evaluator) -> None:
        self.scanner = scanner
        self.unit = unit
        self.evaluator = evaluator
        self.lazy: dict[str, str] = {}
        """The text of each `.eqv`, which is parsed afresh at every use."""
        self.used_symbols = False
        """Set when a value depends on where it stands."""
        self.unwritten = 0
        """Bytes of the present statement that come before the value being parsed, but are held back."""
        self._grammar = DIRECTIVES
        self._depth = 0

    def value(self, grammar: Grammar = DIRECTIVES) -> Value:
        start = self.scanner.position
        self._grammar, self._depth = grammar, 0
        value = self._conditional()
        self.scanner.operand_start = start
        return value

    def constant(self, grammar: Grammar = DIRECTIVES) -> int:
        return wrap(self.known(self.value(grammar)))

    def condition(self) -> int:
        """As in GNU as, a symbol that is not defined so far differs from everything else."""
        self.evaluator.in_condition = True
        try:
            return self.constant()
        finally:
            self.evaluator.in_condition = False

    def check_assumptions(self) -> None:
        for symbol, location in self.evaluator.taken_as_undefined.items():
            if symbol.is_defined():
                text = f"{describe(symbol)} is compared here before it is defined, so it equals nothing"
                self.unit.reader.report.warn(location, text)

    def ranged(self, what: str, low: int, high: int) -> int:
        value = self.constant()
        if not low <= value <= high:
            raise Problem(f"{what} must be {low}..{high}, not {value}")
        return value

    def optional(self, default: int) -> int:
        """A further operand, which may be left out, or left empty between commas."""
        scanner = self.scanner
        return self.constant() if scanner.more() and scanner.char not in (COMMA, END) else default

    def known(self, value: Value) -> int:
        if value.is_constant():
            return value.addend
        self.evaluator.begin_query(self.unit.location())
        return self.evaluator.constant(value)

    def settled(self, value: Value) -> Value:
        """The value as a number if that is known already, and else as it is."""
        try:
            return number(self.known(value))
        except NotConstant:
            return value

    def combine(self, operator: str, left: Value, right: Value) -> Value:
        if left.is_constant() and right.is_constant():
            grammar = self._grammar
            if grammar.wide and (not grammar.wraps or max(abs(left.addend), abs(right.addend)) >> 64):
                return number(calculate_wide(operator, left.addend, right.addend))
            return number(calculate(operator, left.addend, right.addend))
        if operator == "-" or operator == "+":
            result = linear(operator, left, right)
            if result is not None:
                return _folded(result)
        symbol = Symbol("")
        self.unit.symbols.set_formula(symbol, Formula(operator, left, right, self.unit.location()))
        return Value(symbol, None, 0)

    def _conditional(self) -> Value:
        value = self._operand()
        if self.scanner.char == END:
            return value
        value = self._binary(value, 0)
        if self.scanner.char != ord("?") or self._grammar is not OPERANDS:
            return value
        self.scanner.expect(ord("?"))
        chosen = self._nested()
        self.scanner.expect(ord(":"))
        other = self._nested()
        return chosen if self.known(value) else other

    def _nested(self) -> Value:
        self._descend()
        value = self._conditional()
        self._depth -= 1
        return value

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_EXPRESSION_DEPTH:
            raise Problem(f"the expression nests over {MAX_EXPRESSION_DEPTH} deep", self.scanner.position)

    def _binary(self, left: Value, floor: int) -> Value:
        """Takes the operators that bind tighter than `floor`."""
        scanner = self.scanner
        while True:
            operator, position = self._grammar.operators[scanner.char], scanner.position
            if operator is None:
                return left
            scanner.move_to(position + 1)
            # GNU as drops the spaces between signs, so that `< <` is `<<`.
            if operator.longer and scanner.char in operator.longer:
                operator = operator.longer[scanner.char]
                scanner.move_to(scanner.position + 1)
            if operator.level <= floor:
                scanner.move_to(position)
                return left
            self._descend()
            right = self._binary(self._operand(), operator.level)
            self._depth -= 1
            scanner.operand_start = position
            left = self.combine(operator.meaning, left, right)
            if operator.is_comparison and self._grammar.truth < 0:
                left = self.combine("-", ZERO, left)

    def _operand(self) -> Value:
        scanner = self.scanner
        code = scanner.char
        if is_digit(code):
            small = scanner.small_number()
            return number(small) if small >= 0 else self._literal(scanner.word())
        if in_name(code) or code == QUOTE:
            return self._symbol(scanner.name_span())
        if code == ord("'"):
            return number(self._character())
        if code == ord("(") or code == ord("["):
            scanner.expect(code)
            value = self._nested()
            scanner.expect(ord(")") if code == ord("(") else ord("]"))
            return value
        if code == END or chr(code) not in "-+~!":
            raise scanner.expected("a number or a symbol")
        scanner.expect(code)
        self._descend()
        value = self._operand()
        self._depth -= 1
        return self._unary(code, value)

    def _unary(self, code: int, value: Value) -> Value:
        if code == ord("-") or code == ord("~"):
            negated = -value.addend - (code == ord("~"))
            return Value(value.minus, value.plus, negated if self._grammar.wide else wrap(negated))
        return self.combine("==", value, ZERO) if code == ord("!") else value

    def _literal(self, word: str) -> Value:
        if word.endswith(("b", "f")) and word[:-1].isdecimal():
            return self._symbol(Span(self.unit.symbols.numeric_name(word[:-1], word.endswith("f"))))
        if word.endswith("$") and word[:-1].isdecimal():
            return self._symbol(Span(self.unit.symbols.dollar_name(word)))
        # C's suffixes come with the constants of shared headers.
        digits = word.rstrip("uUlL")
        if digits.startswith(("0x", "0X")) and digits.count("_") == 3:
            # Four groups of 32 bits.
            groups = digits[2:].split("_")
            digits = "0x" + "".join([group.zfill(8) if len(group) <= 8 else "?" for group in groups])
        try:
            # Python would skip any other underscore.
            value = int(digits.replace("_", "?"), 8 if digits.startswith("0") and digits.isdecimal() else 0)
        except ValueError:
            raise Problem(f"{quoted(word)} is not a whole number") from None
        bits = value.bit_length()
        if bits > 64 and not self._grammar.wide and bits % 16 == 0 and value - (1 << bits) >= -(1 << 63):
            # A negative number, written in two's complement at a greater width.
            return number(value - (1 << bits))
        limit = MAX_LITERAL_BITS if self._grammar.wide else 64
        if bits > limit:
            raise Problem(f"{quoted(word)} has more than {limit} bits")
        return number(value)

    def _character(self) -> int:
        text, position = self.scanner.text, self.scanner.position + 1
        is_escape = text.startswith("\\", position)
        # The CR of a CRLF is part of the line's end.
        if position + is_escape >= self.scanner.end - (text[self.scanner.end - 1] == "\r"):
            raise Problem("a character must follow the quote", position - 1)
        if is_escape:
            value, position = read_escape(text, position + 1)
        elif len(encode(text[position])) == 1:
            value, position = encode(text[position])[0], position + 1
        else:
            raise Problem("a character constant must be one byte", position)
        self.scanner.move_to(position + text.startswith("'", position))
        return value

    def _symbol(self, name: Span) -> Value:
        self.used_symbols = True
        if name.is_dot():
            part = self.unit.part
            if not part.section.name:
                return number(part.end() + self.unwritten)
            return Value(part.label(len(part.data) + self.unwritten), None, 0)
        if self.lazy and name.string() in self.lazy:
            return self._expand(self.lazy[name.string()])
        if self.scanner.char == ord("(") and name.string().lower() in _SECTION_OPERATORS:
            # GNU ld defines these symbols for the output section of that name.
            self.scanner.expect(ord("("))
            name = Span(name.string().lower() + self.scanner.name())
            self.scanner.expect(ord(")"))
        symbol = self.unit.symbols.at(name)
        formula = symbol.formula
        return formula.result if formula is not None and formula.final else Value(symbol, None, 0)

    def _expand(self, text: str) -> Value:
        self.unit.reader.charge(1 + len(text) // 16)
        outer, grammar = self.scanner, self._grammar
        self.scanner, self._grammar = Scanner(), DIRECTIVES
        try:
            self.scanner.start(text)
            value = self._nested()
            self.scanner.finish()
        except Problem as problem:
            problem.column = -1
            raise
        finally:
            self.scanner, self._grammar = outer, grammar
        return value


def _folded(value: Value) -> Value:
    """Outside code, the distance between two labels with no gap between them is a number already."""
    plus, minus = value.plus, value.minus
    if plus is None or minus is None or plus.part is None or plus.part is not minus.part:
        return value
    if plus.part.section.is_code or plus.gaps_before != minus.gaps_before:
        return value
    return number(value.addend + plus.position - minus.position)
