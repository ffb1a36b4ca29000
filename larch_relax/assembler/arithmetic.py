"""The operators, on 64-bit numbers that wrap.

GNU as has two grammars: its own for directives, and nearly C's for the operands of instructions.
"""

from typing import Final

from larch_relax.assembler.problems import Problem

_SMALL: Final = 1 << 61
_MASK: Final = (1 << 64) - 1


class Grammar:
    """`levels` go from the loosest binding to the tightest."""

    def __init__(self, levels: list[str], meanings: dict[str, str], truth: int) -> None:
        self.operators = {
            spelling: (level, meanings.get(spelling, spelling))
            for level, spellings in enumerate(levels, start=1)
            for spelling in spellings.split()
        }
        self.truth = truth
        """What a comparison that holds gives."""


DIRECTIVES: Final = Grammar(
    ["||", "&&", "== != <> < <= > >=", "+ -", "| & ^ ! !!", "* / % << >>"],
    {"<>": "!=", "!": "|~", "!!": "^", ">>": ">>>"},
    truth=-1,
)
OPERANDS: Final = Grammar(
    ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "+ -", "<< >>", "* / %"], {}, truth=1
)
COMPARISONS: Final = frozenset(("==", "!=", "<", "<=", ">", ">="))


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
