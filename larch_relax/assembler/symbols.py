"""Finding symbols by name."""

from typing import Final

from mypy_extensions import i64

from larch_relax.assembler.model import Formula, Symbol
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.scanner import is_digit

_NUMERIC_MARK: Final = "^"


class Version:
    """One `.symver`."""

    def __init__(self, symbol: Symbol, name: str, action: str, location: int) -> None:
        self.symbol = symbol
        self.name = name
        self.action = action
        self.location = location


def describe(symbol: Symbol) -> str:
    """For a message, as the source spells it."""
    if symbol.name.startswith(".L") and _NUMERIC_MARK in symbol.name:
        label = symbol.name[2:].partition(_NUMERIC_MARK)[0]
        return quoted(label if label.endswith("$") else label + ("b" if symbol.part else "f"))
    return quoted(symbol.name or ".")


def _slot_of(name: str) -> i64:
    """For a label that a compiler numbered, its last two digits; for any other name, -1."""
    length: i64 = len(name)
    if length < 6 or ord(name[0]) != ord("."):
        return -1
    tens: i64 = ord(name[length - 2])
    ones: i64 = ord(name[length - 1])
    if is_digit(ord(name[length - 3])) and is_digit(tens) and is_digit(ones):
        return 10 * (tens - ord("0")) + ones - ord("0")
    return -1


class SymbolTable:
    """Compilers make labels by the million, and use neighbours together. A hash table would scatter
    them over memory, so they are kept in pages of a hundred, under the rest of their name.
    """

    def __init__(self) -> None:
        self.named: list[Symbol] = []
        """In the order of first mention. Until the end, a symbol's `index` is its place here."""
        self.with_formulas: list[Symbol] = []
        """Every symbol whose value is not a plain number, with those that have no name or lost it."""
        self.versions: list[Version] = []
        self.source_names: list[str] = []
        self._by_name: dict[str, Symbol] = {}
        self._pages: dict[str, list[Symbol | None]] = {}
        self.dollar_labels: set[str] = set()
        """The labels such as `1$` since the last ordinary one, which ended the scope of those before."""
        self._numeric_counts: dict[str, int] = {}

    def find(self, name: str) -> Symbol | None:
        slot = _slot_of(name)
        return self._by_name.get(name) if slot < 0 else self._page(name)[slot]

    def get(self, name: str) -> Symbol:
        slot = _slot_of(name)
        if slot < 0:
            symbol = self._by_name.get(name)
            if symbol is None:
                symbol = self._by_name[name] = self._add(name)
            return symbol
        page = self._page(name)
        symbol = page[slot]
        if symbol is None:
            symbol = page[slot] = self._add(name)
        return symbol

    def holds(self, symbol: Symbol) -> bool:
        return symbol.index < len(self.named) and self.named[symbol.index] is symbol

    def _page(self, name: str) -> list[Symbol | None]:
        stem = name[: len(name) - 2]
        page = self._pages.get(stem)
        if page is None:
            page = self._pages[stem] = [None] * 100
        return page

    def _add(self, name: str) -> Symbol:
        symbol = Symbol(name)
        symbol.index = len(self.named)
        self.named.append(symbol)
        return symbol

    def to_define(self, name: str, redefinable: bool) -> Symbol:
        symbol = self.get(name)
        if symbol.is_defined():
            if not symbol.redefinable:
                raise Problem(f"{quoted(name)} is already defined")
            symbol = self._replace(symbol)
        symbol.redefinable = redefinable
        return symbol

    def _replace(self, old: Symbol) -> Symbol:
        """A redefinition makes a new symbol, so that earlier uses keep the old value."""
        symbol, slot = Symbol(old.name), _slot_of(old.name)
        symbol.index, symbol.traits, old.traits = old.index, old.traits, None
        self.named[symbol.index] = symbol
        if slot < 0:
            self._by_name[old.name] = symbol
        else:
            self._page(old.name)[slot] = symbol
        return symbol

    def set_formula(self, symbol: Symbol, formula: Formula) -> None:
        symbol.formula = formula
        if not formula.final:
            self.with_formulas.append(symbol)

    def numeric_name(self, digits: str, is_forward: bool) -> str:
        """The name of the last label `digits:` so far, or of the next."""
        digits = digits.lstrip("0")
        count = self._numeric_counts.get(digits, 0) + int(is_forward)
        if not count:
            raise Problem(f"there is no label {digits or 0}: before this line")
        return f".L{digits or 0}{_NUMERIC_MARK}{count}"

    def dollar_name(self, label: str) -> str:
        return self.numeric_name(label, label not in self.dollar_labels)

    def count_numeric(self, digits: str) -> str:
        name, key = self.numeric_name(digits, True), digits.lstrip("0")
        self._numeric_counts[key] = self._numeric_counts.get(key, 0) + 1
        return name
