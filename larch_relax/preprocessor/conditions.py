"""The expression of an `#if`, in C's arithmetic of 64 bits."""

import codecs
import re
from collections.abc import Callable
from typing import Final

from larch_relax.preprocessor.expansion import HAS_INCLUDE
from larch_relax.preprocessor.limits import MAX_NESTING, Fault
from larch_relax.preprocessor.macros import Macro
from larch_relax.preprocessor.tokens import NUMBER, OPENING, OTHER, PAINTED, QUOTED, Token, spell

_LEVELS: Final = {
    operator: level
    for level, operators in enumerate(
        (",", "?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"), start=1
    )
    for operator in operators.split()
}
_UNARY: Final = 13
_MASK: Final = (1 << 64) - 1
_INTEGER: Final = re.compile(r"(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9][0-9]{0,30})(u?l{0,2}|l{1,2}u)")
_END: Final = Token(OTHER, "", False)


class Integer:
    def __init__(self, value: int, is_unsigned: bool = False) -> None:
        value &= _MASK
        self.value = value - (1 << 64) if value >> 63 and not is_unsigned else value
        self.is_unsigned = is_unsigned


class Condition:
    """`tokens` are already expanded. `has_header` answers `__has_include`, or with True, its `_next` form."""

    def __init__(
        self, tokens: list[Token], macros: dict[str, Macro], has_header: Callable[[str, bool], bool]
    ) -> None:
        self._pending = [_END, *[token for token in reversed(tokens) if token.kind < OPENING]]
        self._macros = macros
        self._has_header = has_header
        self._depth = 0

    def holds(self) -> bool:
        result = self._expression(0, True)
        self._expect("", "an operator")
        return result.value != 0

    def _expect(self, text: str, what: str = "") -> None:
        if self._pending[-1].text != text:
            raise self._expected(what or f"'{text}'")
        self._pending.pop()

    def _expected(self, what: str) -> Fault:
        found = self._pending[-1].text[:200]
        return Fault(f"expected {what} in the condition, found {f'{found!r}' if found else 'nothing'}")

    def _expression(self, floor: int, is_used: bool) -> Integer:
        """Takes the operators that bind tighter than `floor`. A value that is not used may divide by zero."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Fault(f"the condition nests over {MAX_NESTING} deep")
        left = self._operand(is_used)
        while _LEVELS.get(self._pending[-1].text, 0) > floor:
            operator = self._pending.pop().text
            level, is_true = _LEVELS[operator], left.value != 0
            if operator == "?":
                first = self._expression(0, is_used and is_true)
                self._expect(":")
                second = self._expression(level - 1, is_used and not is_true)
                left = Integer((first if is_true else second).value, first.is_unsigned or second.is_unsigned)
            elif operator in ("&&", "||"):
                is_decided = is_true == (operator == "||")
                right = self._expression(level, is_used and not is_decided)
                left = Integer(int(is_true if is_decided else right.value != 0))
            else:
                left = _calculate(operator, left, self._expression(level, is_used), is_used)
        self._depth -= 1
        return left

    def _operand(self, is_used: bool) -> Integer:
        token = self._pending[-1]
        text = token.text
        if token.kind > QUOTED and text not in ("(", "+", "-", "~", "!"):
            raise self._expected("a number")
        self._pending.pop()
        if token.kind == NUMBER:
            return _number(text)
        if token.kind == QUOTED:
            return _character(text)
        if token.kind <= PAINTED:
            return Integer(int(self._is_defined() if text == "defined" else self._finds_header(text)))
        if text == "(":
            inner = self._expression(0, is_used)
            self._expect(")")
            return inner
        inner = self._expression(_UNARY, is_used)
        if text == "!":
            return Integer(int(inner.value == 0))
        return Integer(inner.value if text == "+" else -inner.value - (text == "~"), inner.is_unsigned)

    def _is_defined(self) -> bool:
        in_parentheses = self._pending[-1].text == "("
        if in_parentheses:
            self._pending.pop()
        if self._pending[-1].kind > PAINTED:
            raise self._expected("the name of a macro")
        name = self._pending.pop().text
        if in_parentheses:
            self._expect(")")
        return name in self._macros

    def _finds_header(self, name: str) -> bool:
        """Any name but `__has_include` is no macro, and counts as 0."""
        if name not in HAS_INCLUDE:
            return False
        self._expect("(")
        header: list[Token] = []
        while self._pending[-1].text not in (")", ""):
            header.append(self._pending.pop())
        self._expect(")")
        return self._has_header(spell(header), name.endswith("_next"))


def _number(text: str) -> Integer:
    found = _INTEGER.fullmatch(text.lower())
    if found is None:
        raise Fault(f"'{text[:200]}' is not a whole number")
    digits: str = found[1]
    value = int(digits, 8 if digits.startswith("0") and digits.isdecimal() else 0)
    if value >> 64:
        raise Fault(f"'{text[:200]}' has more than 64 bits")
    return Integer(value, "u" in found[2] or value >> 63 == 1)


def _character(text: str) -> Integer:
    """A plain `char` is signed on LoongArch."""
    found = re.fullmatch(
        r"""L?'((?:[ -\[\]-~]|\\[abfnrtv\\'"]|\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{2}){1,4})'""", text
    )
    if found is None:
        raise Fault(f"expected a number in the condition, found {text[:200]}")
    data = codecs.decode(found[1], "unicode_escape").encode("latin-1")
    return Integer(int.from_bytes(data, "big", signed=len(data) in (1, 4) and not text.startswith("L")))


def _calculate(operator: str, left: Integer, right: Integer, is_used: bool) -> Integer:
    if operator == ",":
        return right
    if operator in ("<<", ">>"):
        # A negative count shifts the other way.
        count = min(abs(right.value), 64)
        goes_left = (operator == "<<") == (right.value >= 0)
        return Integer(left.value << count if goes_left else left.value >> count, left.is_unsigned)
    is_unsigned = left.is_unsigned or right.is_unsigned
    a, b = Integer(left.value, is_unsigned).value, Integer(right.value, is_unsigned).value
    if operator in ("/", "%"):
        if b == 0 and is_used:
            raise Fault("the condition divides by zero")
        quotient = abs(a) // (abs(b) or 1) * (1 if (a < 0) == (b < 0) else -1)
        return Integer(quotient if operator == "/" else a - quotient * b, is_unsigned)
    results = {"+": a + b, "-": a - b, "*": a * b, "&": a & b, "|": a | b, "^": a ^ b}
    if operator in results:
        return Integer(results[operator], is_unsigned)
    truths = {"==": a == b, "!=": a != b, "<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b}
    return Integer(int(truths[operator]))
