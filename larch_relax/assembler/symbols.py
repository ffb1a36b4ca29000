"""Finding symbols by name."""

from typing import Final

from mypy_extensions import i64

from larch_relax.assembler.model import FIRST_OF_ONE_DIGIT, FIRST_OF_TWO_DIGITS, SLOT_COUNT, Formula, Symbol
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.scanner import DIGIT_0
from larch_relax.assembler.text import DOT, Span, TextCache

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


def _slot_of(name: Span) -> i64:
    """For a name such as compilers make, with a dot in front and a digit behind. For any other, 0."""
    if name.codes[name.start] != DOT:
        return 0
    ones: i64 = name.codes[name.end - 1] - DIGIT_0
    if not 0 <= ones <= 9:
        return 0
    tens: i64 = name.codes[name.end - 2] - DIGIT_0
    return FIRST_OF_TWO_DIGITS + 10 * tens + ones if 0 <= tens <= 9 else FIRST_OF_ONE_DIGIT + ones


class _Page:
    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.symbols: list[Symbol | None] = []

    def make_room(self, slot: i64) -> None:
        """The first label gets only what it needs: one such as `.Lloop7_16` has no neighbours."""
        room = slot + 1
        if self.symbols:
            room = SLOT_COUNT if slot >= FIRST_OF_TWO_DIGITS else FIRST_OF_TWO_DIGITS
        self.symbols += [None] * (room - len(self.symbols))


class SymbolTable:
    """Compilers make labels by the million, and use neighbours together. A hash table would scatter
    them over memory, so they are kept in pages, under their name less its last two digits.
    """

    def __init__(self) -> None:
        self.named: list[Symbol] = []
        """In the order of first mention. Until the end, a symbol's `index` is its place here."""
        self.with_formulas: list[Symbol] = []
        """Every symbol whose value is not a plain number, with those that have no name or lost it."""
        self.versions: list[Version] = []
        self.source_names: list[str] = []
        self._by_name: dict[str, Symbol] = {}
        self._pages: dict[str, _Page] = {}
        self._recent_pages: TextCache[_Page] = TextCache(4)
        self.dollar_labels: set[str] = set()
        """The labels such as `1$` since the last ordinary one, which ended the scope of those before."""
        self._numeric_counts: dict[str, int] = {}

    def find(self, name: str) -> Symbol | None:
        span = Span(name)
        slot = _slot_of(span)
        return self._page(span, slot).symbols[slot] if slot else self._by_name.get(name)

    def get(self, name: str) -> Symbol:
        return self.at(Span(name))

    def at(self, name: Span) -> Symbol:
        slot = _slot_of(name)
        if not slot:
            whole = name.string()
            symbol = self._by_name.get(whole)
            if symbol is None:
                symbol = self._by_name[whole] = self._add(whole, 0)
            return symbol
        page = self._page(name, slot)
        symbol = page.symbols[slot]
        if symbol is None:
            symbol = page.symbols[slot] = self._add(page.stem, slot)
        return symbol

    def holds(self, symbol: Symbol) -> bool:
        return symbol.index < len(self.named) and self.named[symbol.index] is symbol

    def _page(self, name: Span, slot: i64) -> _Page:
        """It has room for the slot."""
        end = name.end - 2 if slot >= FIRST_OF_TWO_DIGITS else name.end - 1
        page = self._recent_pages.get(name.codes, name.start, end)
        if page is None:
            stem = name.text[name.start : end]
            page = self._pages.get(stem)
            if page is None:
                page = self._pages[stem] = _Page(stem)
            self._recent_pages.put(name.codes, name.start, end, page)
        if slot >= len(page.symbols):
            page.make_room(slot)
        return page

    def _add(self, stem: str, slot: i64) -> Symbol:
        symbol = Symbol(stem, slot)
        symbol.index = len(self.named)
        self.named.append(symbol)
        return symbol

    def to_define(self, symbol: Symbol, redefinable: bool) -> Symbol:
        if symbol.is_defined():
            if not symbol.redefinable:
                raise Problem(f"{quoted(symbol.name)} is already defined")
            symbol = self._replace(symbol)
        symbol.redefinable = redefinable
        return symbol

    def _replace(self, old: Symbol) -> Symbol:
        """A redefinition makes a new symbol, so that earlier uses keep the old value."""
        symbol = Symbol(old.stem, old.slot)
        symbol.index, symbol.traits, old.traits = old.index, old.traits, None
        self.named[symbol.index] = symbol
        if old.slot:
            self._pages[old.stem].symbols[old.slot] = symbol
        else:
            self._by_name[old.stem] = symbol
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
