"""Finding what values come to. Whoever takes a distance in code for a number freezes that stretch."""

from larch_relax.assembler.arithmetic import COMPARISONS, calculate, wrap
from larch_relax.assembler.model import Formula, Symbol, Value, number
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.symbols import describe


class NotConstant(Problem):
    """The value is no number, or is not known yet."""


def linear(operator: str, left: Value, right: Value) -> Value | None:
    """A sum or a difference, if one Value can hold it."""
    subtracts = operator == "-"
    plus, minus = (right.minus, right.plus) if subtracts else (right.plus, right.minus)
    kept_plus, kept_minus = left.plus, left.minus
    if plus is kept_minus:
        plus = kept_minus = None
    if minus is kept_plus:
        minus = kept_plus = None
    if (plus is not None and kept_plus is not None) or (minus is not None and kept_minus is not None):
        return None
    addend = wrap(left.addend - right.addend if subtracts else left.addend + right.addend)
    return Value(kept_plus if plus is None else plus, kept_minus if minus is None else minus, addend)


def in_one_section(one: Symbol | None, other: Symbol | None) -> bool:
    if one is None or other is None or one.part is None or other.part is None:
        return False
    return one.part.section is other.part.section


def may_change(distance: Value) -> bool:
    """After layout: whether a linker may change the distance between two labels of one section."""
    plus, minus = distance.plus, distance.minus
    if plus is None or minus is None or plus.part is None or not len(plus.part.section.shrinks):
        return False
    return plus.part.section.may_shrink(minus.address(), plus.address())


class Evaluator:
    """Formulas keep their results until `forget` says that addresses may have moved."""

    def __init__(self) -> None:
        self.epoch = 1
        self.parsing = True
        """Addresses are still estimates, and symbols may yet be defined."""
        self.freezing = True
        self.promises: list[tuple[Symbol, Symbol, int, int]] = []
        """Distances given out while parsing, for layout to confirm: two labels, the bytes, a location."""
        self.location = 0
        self.in_condition = False
        self.taken_as_undefined: dict[Symbol, int] = {}
        """The symbols that a condition compared before they were defined, and where."""

    def forget(self) -> None:
        self.epoch += 1

    def resolve(self, value: Value) -> Value:
        """The same value, in terms of labels and undefined symbols only."""
        plus, minus = value.plus, value.minus
        if plus is not None and plus.formula is not None:
            self._evaluate(plus, plus.formula)
        elif minus is None or minus.formula is None:
            return value
        if minus is not None and minus.formula is not None:
            self._evaluate(minus, minus.formula)
        return self._substitute(value)

    def constant(self, value: Value) -> int:
        return self._number(self.resolve(value))

    def leb_number(self, resolved: Value, signed: bool) -> int:
        """A pair of relocations keeps an unsigned distance right, so that needs no freezing."""
        plus, minus = resolved.plus, resolved.minus
        if signed or plus is None or minus is None or not in_one_section(plus, minus):
            return self._number(resolved)
        return plus.address() - minus.address() + resolved.addend

    def begin_query(self, location: int) -> None:
        """While parsing, any line may have changed what is known."""
        self.forget()
        self.location = location

    def estimate(self, to: Symbol, start: Symbol) -> int:
        """While parsing: the distance between two labels once it is frozen, if no branch there is far."""
        first, last = min(to.position, start.position), max(to.position, start.position)
        if to.part is None or to.part is not start.part or not to.part.is_certain(first, last):
            raise NotConstant(f"the distance from {describe(start)} to {describe(to)} is not known yet")
        return to.address() - start.address()

    def distance(self, to: Symbol, start: Symbol) -> int:
        """Between two labels of one section, which from now on no linker can change."""
        part, other = to.part, start.part
        assert part is not None and other is not None
        if self.parsing:
            self.promises.append((to, start, self.estimate(to, start), self.location))
        if self.freezing and part.section.is_code:
            ends = part.rank(to.position), other.rank(start.position)
            part.section.frozen.append((min(ends), max(ends)))
        return to.address() - start.address()

    def _evaluate(self, symbol: Symbol, root: Formula) -> None:
        """Uses a stack of its own, since definitions can chain without limit."""
        if root.final or root.epoch == self.epoch:
            return
        stack = [root]
        try:
            while stack:
                formula = stack[-1]
                formula.epoch = -self.epoch
                needed = self._unknown_in(formula.left) or self._unknown_in(formula.right)
                if needed is None:
                    formula.result = self._compute(formula)
                    formula.epoch = self.epoch
                    formula.final = self.parsing and formula.result.is_constant()
                    stack.pop()
                elif needed.epoch == -self.epoch:
                    raise Problem(
                        f"{describe(symbol) if symbol.name else 'a symbol'} is defined in terms of itself"
                    )
                else:
                    stack.append(needed)
        except Problem:
            for formula in stack:
                formula.epoch = 0
            raise

    def _unknown_in(self, value: Value) -> Formula | None:
        return self._unknown(value.plus) or self._unknown(value.minus)

    def _unknown(self, symbol: Symbol | None) -> Formula | None:
        formula = None if symbol is None else symbol.formula
        return None if formula is None or formula.final or formula.epoch == self.epoch else formula

    def _compute(self, formula: Formula) -> Value:
        operator, left, right = (
            formula.operator,
            self._substitute(formula.left),
            self._substitute(formula.right),
        )
        if operator in ("", "+", "-"):
            return self._add(operator or "+", left, right)
        if operator in COMPARISONS and not (left.is_constant() and right.is_constant()):
            difference = self._add("-", left, right)
            if operator in ("==", "!=") and self._are_unlike(difference):
                return number(operator == "!=")
            return number(calculate(operator, self._number(difference), 0))
        operands = self._number(left), self._number(right)
        try:
            return number(calculate(operator, *operands))
        except Problem:
            # While layout only looks for what to freeze, its distances are not yet the real ones.
            if self.freezing and not self.parsing:
                return number(0)
            raise

    def _are_unlike(self, difference: Value) -> bool:
        """Two names for registers, as macros compare them, or for places in different sections."""
        plus, minus = difference.plus, difference.minus
        if self.in_condition:
            undefined = [symbol for symbol in (plus, minus) if symbol is not None and not symbol.is_defined()]
            for symbol in undefined:
                self.taken_as_undefined.setdefault(symbol, self.location)
            if undefined:
                return True
        if plus is None or minus is None or in_one_section(plus, minus):
            return False
        return all(symbol.part is not None or symbol.name.startswith("$") for symbol in (plus, minus))

    def _substitute(self, value: Value) -> Value:
        plus, minus = value.plus, value.minus
        left = Value(plus, None, 0) if plus is None or plus.formula is None else plus.formula.result
        right = Value(minus, None, 0) if minus is None or minus.formula is None else minus.formula.result
        return self._add("+", self._add("-", left, right), number(value.addend))

    def _add(self, operator: str, left: Value, right: Value) -> Value:
        """With too many symbols for one Value, turns a pair of them into their distance."""
        result = linear(operator, left, right)
        if result is not None:
            return result
        if operator == "-":
            right = Value(right.minus, right.plus, -right.addend)
        total = left.addend + right.addend
        for first, second in (
            (right, left),
            (left, right),
            (Value(left.plus, right.minus, 0), Value(right.plus, left.minus, 0)),
            (Value(right.plus, left.minus, 0), Value(left.plus, right.minus, 0)),
        ):
            if first.plus is not None and first.minus is not None and in_one_section(first.plus, first.minus):
                return Value(second.plus, second.minus, wrap(total + self.distance(first.plus, first.minus)))
        raise NotConstant("no relocation can add or subtract this many symbols")

    def _number(self, value: Value) -> int:
        plus, minus = value.plus, value.minus
        if plus is not None and minus is not None and in_one_section(plus, minus):
            return value.addend + self.distance(plus, minus)
        for symbol in (plus, minus):
            if symbol is not None and not symbol.is_defined():
                when = " before this line" if self.parsing else ""
                raise NotConstant(f"a number is needed, but {describe(symbol)} is not defined{when}")
        unknown = minus if plus is None else plus
        if unknown is not None:
            raise NotConstant(
                f"a number is needed, but only the linker knows the address of {describe(unknown)}"
            )
        return value.addend
