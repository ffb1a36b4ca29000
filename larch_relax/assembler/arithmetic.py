"""The operators, on 64-bit numbers that wrap.

GNU as has two grammars: its own for directives, and nearly C's for the operands of instructions.
"""

from typing import Final

from larch_relax.assembler.problems import MAX_LITERAL_BITS, Problem
from larch_relax.assembler.text import ALL_CODES

_SMALL: Final = 1 << 61
_MASK: Final = (1 << 64) - 1
COMPARISONS: Final = frozenset(("==", "!=", "<", "<=", ">", ">="))


class Operator:
    """One of level 0 is only the first character of others."""

    def __init__(self, level: int, meaning: str) -> None:
        self.level = level
        self.meaning = meaning
        self.is_comparison = meaning in COMPARISONS
        self.longer: dict[int, Operator] = {}
        """Those that start with this one, by the code of their second character."""


class Grammar:
    """`levels` go from the loosest binding to the tightest."""

    def __init__(self, levels: list[str], meanings: dict[str, str], truth: int) -> None:
        self.operators: list[Operator | None] = [None] * len(ALL_CODES)
        """By the code of their first character."""
        operators = {
            spelling: Operator(level, meanings.get(spelling, spelling))
            for level, spellings in enumerate(levels, start=1)
            for spelling in spellings.split()
        }
        for spelling, operator in list(operators.items()):
            first = self.operators[ord(spelling[0])] = operators.setdefault(spelling[0], Operator(0, ""))
            if operator is not first:
                first.longer[ord(spelling[1])] = operator
        self.truth = truth
        """What a comparison that holds gives."""
        self.wide = False
        """A literal may have more than 64 bits."""
        self.wraps = True
        """Arithmetic on numbers of 64 bits gives 64 bits."""


def _for_directives(wide: bool = False, wraps: bool = True) -> Grammar:
    grammar = Grammar(
        ["||", "&&", "== != <> < <= > >=", "+ -", "| & ^ ! !!", "* / % << >>"],
        {"<>": "!=", "!": "|~", "!!": "^", ">>": ">>>"},
        truth=-1,
    )
    grammar.wide, grammar.wraps = wide, wraps
    return grammar


DIRECTIVES: Final = _for_directives()
LEB128: Final = _for_directives(wide=True)
OCTA: Final = _for_directives(wide=True, wraps=False)
OPERANDS: Final = Grammar(
    ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "+ -", "<< >>", "* / %"], {}, truth=1
)


def wrap(value: int) -> int:
    if -_SMALL < value < _SMALL:
        return value
    value &= _MASK
    return value - (1 << 64) if value >> 63 else value


def calculate(operator: str, left: int, right: int) -> int:
    left, right = wrap(left), wrap(right)
    if operator == "+":
        return wrap(left + right)
    if operator == "-":
        return wrap(left - right)
    if operator == "*":
        return wrap(left * right)
    if operator == "&":
        return left & right
    if operator == "|":
        return left | right
    if operator == "^":
        return left ^ right
    if operator == "|~":
        return left | ~right
    if operator in ("<<", ">>", ">>>"):
        return _shift(operator, left, right)
    if operator in ("/", "%"):
        return _divide(operator, left, right)
    if operator == "int32":
        return _int32(left)
    return int(_test(operator, left, right))


def calculate_wide(operator: str, left: int, right: int) -> int:
    """As `calculate`, but nothing wraps."""
    if operator == "+":
        return left + right
    if operator == "-":
        return left - right
    if operator == "*" and left.bit_length() + right.bit_length() <= MAX_LITERAL_BITS:
        return left * right
    if operator == "<<" and 0 <= right <= MAX_LITERAL_BITS - left.bit_length():
        return left << right
    if operator in ("&", "|", "^"):
        return left & right if operator == "&" else left | right if operator == "|" else left ^ right
    if operator == ">>>" and left >= 0 and right >= 0:
        return left >> min(right, left.bit_length())
    if operator == "*" or left >> 64 not in (-1, 0) or right >> 64 not in (-1, 0):
        raise Problem("the numbers are too wide for this operator")
    result = calculate(operator, left, right)
    # Only the most negative number, divided by -1, overflows.
    return abs(result) if operator == "/" and wrap(right) == -1 and wrap(left) < 0 else result


def _int32(value: int) -> int:
    """What `li.w` makes of its operand."""
    if value >> 32 not in (-1, 0):
        raise Problem(f"{value} does not fit in 32 bits")
    return ((value & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


def _shift(operator: str, value: int, count: int) -> int:
    if not 0 <= count < 64:
        raise Problem(f"cannot shift by {count}; the count must be 0..63")
    if operator == "<<":
        return wrap(value << count)
    return wrap((value & _MASK if operator == ">>>" and value < 0 else value) >> count)


def _divide(operator: str, left: int, right: int) -> int:
    if right == 0:
        raise Problem("division by zero")
    quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return wrap(quotient) if operator == "/" else left - quotient * right


def _test(operator: str, left: int, right: int) -> bool:
    if operator == "&&":
        return left != 0 and right != 0
    if operator == "||":
        return left != 0 or right != 0
    if left == right:
        return operator in ("==", "<=", ">=")
    return operator == "!=" or operator.startswith("<" if left < right else ">")
