"""The `.if` family."""

from collections.abc import Callable
from typing import Final

from larch_relax.assembler.arithmetic import calculate
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.reader import Reader, directive_of
from larch_relax.assembler.scanner import Scanner
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.templates import squeezed

_AGAINST_ZERO: Final = {
    ".if": "!=",
    ".ifne": "!=",
    ".ifeq": "==",
    ".iflt": "<",
    ".ifle": "<=",
    ".ifgt": ">",
    ".ifge": ">=",
}
_ELSE: Final = (".else", ".elsec")
_ENDIF: Final = (".endif", ".endc")


class Condition:
    def __init__(self, location: int) -> None:
        self.location = location
        self.seen_else = False


class Conditions:
    """Only conditions whose chosen branch is being assembled are `open`; the others are read past at once."""

    def __init__(self, scanner: Scanner, expressions: Expressions, reader: Reader) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.reader = reader
        self.open: list[Condition] = []
        self._openers: set[str] = set()

    def directives(self) -> dict[str, Handler]:
        openers = {name: self._comparing(operator) for name, operator in _AGAINST_ZERO.items()}
        for name, opposites, test in (
            (".ifdef", ".ifndef .ifnotdef", self._is_defined),
            (".ifb", ".ifnb", self._is_blank),
            (".ifc", ".ifnc", self._texts_match),
            (".ifeqs", ".ifnes", self._strings_match),
        ):
            openers[name] = self._opening(test, True)
            openers |= dict.fromkeys(opposites.split(), self._opening(test, False))
        self._openers = set(openers)
        closers: dict[str, Handler] = {".elseif": lambda: self._end_branch(False)}
        closers |= dict.fromkeys(_ELSE, lambda: self._end_branch(True))
        return openers | closers | dict.fromkeys(_ENDIF, self._close)

    def _comparing(self, operator: str) -> Handler:
        return self._opening(lambda: calculate(operator, self.expressions.condition(), 0) != 0, True)

    def _opening(self, test: Callable[[], bool], wanted: bool) -> Handler:
        def handler() -> None:
            self.open.append(Condition(self.reader.frame.location()))
            if not self._passes(test, wanted):
                self._skip(True)

        return handler

    def _passes(self, test: Callable[[], bool], wanted: bool) -> bool:
        """A faulty test fails, so that its block gives no further messages."""
        try:
            passed = test() == wanted
            self.scanner.finish()
        except Problem as problem:
            self.reader.complain(problem, self.scanner)
            return False
        return passed

    def _is_defined(self) -> bool:
        name = self.scanner.name()
        symbol = self.expressions.unit.symbols.find(name)
        return name in self.expressions.lazy or (symbol is not None and symbol.is_defined())

    def _is_blank(self) -> bool:
        return not self.scanner.rest()

    def _texts_match(self) -> bool:
        first = self.scanner.until(",")
        self.scanner.comma()
        return squeezed(first) == squeezed(self.scanner.rest())

    def _strings_match(self) -> bool:
        first = self.scanner.string()
        self.scanner.comma()
        return first == self.scanner.string()

    def _next_branch(self, is_else: bool) -> None:
        if not self.open:
            raise Problem("there is no .if before this")
        condition = self.open[-1]
        if condition.seen_else:
            raise Problem("only .endif can follow an .else")
        condition.seen_else = is_else

    def _end_branch(self, is_else: bool) -> None:
        self._next_branch(is_else)
        self._skip(False)

    def _close(self) -> None:
        if not self.open:
            raise Problem("there is no .if before this")
        self.open.pop()

    def _skip(self, seeking: bool) -> None:
        """Reads to the `.endif`, or when `seeking`, to the first branch that holds."""
        depth = 0
        while True:
            statement = self.reader.next_statement()
            if statement is None:
                self.reader.report.error(self.open.pop().location, Problem("this .if has no .endif"))
                self.scanner.rest()
                return
            directive = directive_of(self.scanner, statement)
            if directive in self._openers:
                depth += 1
            elif directive in _ENDIF:
                if not depth:
                    self.open.pop()
                    return
                depth -= 1
            elif not depth and (directive in _ELSE or directive == ".elseif"):
                self._next_branch(directive in _ELSE)
                if seeking and (directive in _ELSE or self._passes(self._is_true, True)):
                    return

    def _is_true(self) -> bool:
        return self.expressions.condition() != 0

    def finish(self) -> None:
        for condition in self.open:
            self.reader.report.error(condition.location, Problem("this .if has no .endif"))
