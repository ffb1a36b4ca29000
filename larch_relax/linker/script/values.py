"""The values of script expressions, and GNU ld's rules for combining them."""

import operator
from collections.abc import Callable

from larch_relax.arch.fields import sign_extend
from larch_relax.tuples import NamedTuple

MASK = (1 << 64) - 1
NUMBER, ABSOLUTE, IMAGE_RELATIVE = -1, -2, -3


class ScriptValue(NamedTuple):
    """`section` is an output section's number, or one of the three kinds above.

    IMAGE_RELATIVE is an address outside any section, which still moves when the program is loaded elsewhere.
    """

    number: int
    section: int = NUMBER
    base: int = 0
    """The address of that output."""

    @property
    def offset(self) -> int:
        return (self.number - self.base) & MASK

    @property
    def is_constant(self) -> bool:
        return self.section in (NUMBER, ABSOLUTE)


def align_up(value: int, boundary: int) -> int:
    return value + -value % boundary if boundary > 1 else value


def _divide(left: int, right: int) -> int:
    left, right = int(sign_extend(left, 64)), int(sign_extend(right, 64))
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda left, right: left - _divide(left, right) * right,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda left, right: left << right % 64,
    ">>": lambda left, right: left >> right % 64,
    "ALIGN": align_up,
    "MAX": max,
    "MIN": min,
}
_ON_TWO_OFFSETS = ARITHMETIC.keys() - {"ALIGN", "MAX", "MIN"}
COMPARISONS: dict[str, Callable[[int, int], object]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "&&": lambda left, right: left and right,
    "||": lambda left, right: left or right,
}
BINARY = {*ARITHMETIC, *COMPARISONS}
UNARY: dict[str, Callable[[int], int]] = {
    "unary +": operator.pos,
    "unary -": operator.neg,
    "unary ~": operator.invert,
    "unary !": operator.not_,
    "LOG2CEIL": lambda value: max(value - 1, 0).bit_length(),
}


def combine(
    name: str, left: ScriptValue, right: ScriptValue, *, inside_section: bool, by_offset: bool
) -> ScriptValue:
    """With `by_offset`, an address that meets a number, or another in its section, is an offset."""
    if by_offset and left.section == right.section >= 0 and name in _ON_TWO_OFFSETS:
        return ScriptValue(ARITHMETIC[name](left.offset, right.offset) & MASK)
    with_number = (left.section == NUMBER) != (right.section == NUMBER)
    address = right if left.section == NUMBER else left
    base = address.base if by_offset and with_number else 0
    first = (left.number - base * (left.section != NUMBER)) & MASK
    second = (right.number - base * (right.section != NUMBER)) & MASK
    if name in COMPARISONS:
        return ScriptValue(int(bool(COMPARISONS[name](first, second))))
    result = (ARITHMETIC[name](first, second) + base) & MASK
    if with_number:
        return ScriptValue(result, address.section, address.base)
    if name in ("MAX", "MIN"):
        return left if result == left.number else right
    if left.is_constant == right.is_constant:
        return ScriptValue(result, ABSOLUTE if name == "ALIGN" and left.section != NUMBER else NUMBER)
    return ScriptValue(result, ABSOLUTE if inside_section else IMAGE_RELATIVE)
