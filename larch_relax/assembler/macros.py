"""`.macro`, the repeats, and `.include`."""

from typing import Final

from larch_relax.assembler.conditions import Conditions
from larch_relax.assembler.encoding import decode, encode
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.problems import MAX_EXPANSION, FatalProblem, Problem, quoted
from larch_relax.assembler.reader import Expansion, Reader, as_lines, directive_of
from larch_relax.assembler.scanner import END, QUOTE, Scanner, in_name
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.templates import Template, read_alternate_strings, read_argument, squeezed
from larch_relax.interrupts import allow_interrupt

_REPEATS: Final = frozenset((".rept", ".rep", ".irp", ".irpc", ".irep", ".irepc"))
_CHARACTERS_PER_STATEMENT: Final = 32
"""So that long statements use up the limit on expansion sooner."""
_CONDITIONAL_SLACK: Final = 16
"""An inner repeat may not run on every turn of the outer ones, so their product is only a guess."""


class Body:
    def __init__(self) -> None:
        self.statements: list[str] = []
        self.locations: list[int] = []


class Signature:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.defaults: list[str] = []
        self.required: list[int] = []
        self.vararg = -1


class Macro:
    def __init__(self, name: str, signature: Signature, body: Body, alternate: bool) -> None:
        self.name = name
        self.signature = signature
        self.written = self.body = body
        self.local_names: list[str] = []
        self.alternate = alternate
        self.template = self.cut(alternate)
        self.calls = 0

    def cut(self, alternate: bool) -> Template:
        """The syntax is that which holds at the call."""
        self.alternate, self.local_names = alternate, []
        self.body = _without_locals(self.written, self.local_names) if alternate else self.written
        return Template(self.body.statements, self.signature.names + self.local_names, alternate)


class Repeat(Expansion):
    """Runs its lines `count` times, made anew from `items` each time if it has a template."""

    def __init__(
        self, body: Body, count: int, template: Template | None, items: list[str], calls: int
    ) -> None:
        super().__init__("", as_lines(body.statements), body.locations)
        self.position = self.size
        self.repeats = self.count = count
        self.turn = 0
        self.template = template
        self.body = body
        self.items = items
        self.calls = str(calls)

    def values(self, turn: int) -> list[str]:
        return [self.items[turn] if self.items else "", self.calls, str(turn)]

    def refill(self) -> bool:
        if self.turn == self.count:
            return False
        self.load(self.text if self.template is None else self.template.expand(self.values(self.turn)))
        self.lines_taken, self.locations = 0, self.body.locations
        self.turn += 1
        if self.turn % 1024 == 0:
            allow_interrupt()
        return True


class Macros:
    def __init__(
        self, scanner: Scanner, expressions: Expressions, reader: Reader, conditions: Conditions
    ) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.reader = reader
        self.conditions = conditions
        self.by_name: dict[str, Macro] = {}
        self.alternate = False
        self.calls = 0

    def directives(self) -> dict[str, Handler]:
        return {
            ".purgem": self.purge,
            ".exitm": self.leave,
            ".mexit": self.leave,
            ".endm": lambda: _unmatched(".endm", ".macro"),
            ".endmacro": lambda: _unmatched(".endm", ".macro"),
            ".endr": lambda: _unmatched(".endr", ".rept, .irp or .irpc"),
            ".rept": self.repeat,
            ".rep": self.repeat,
            ".irp": lambda: self.iterate(False),
            ".irep": lambda: self.iterate(False),
            ".irpc": lambda: self.iterate(True),
            ".irepc": lambda: self.iterate(True),
            ".altmacro": lambda: self.set_alternate(True),
            ".noaltmacro": lambda: self.set_alternate(False),
            ".include": self.include,
        }

    def set_alternate(self, on: bool) -> None:
        self.alternate = on

    def include(self) -> None:
        name = decode(self.scanner.string())
        self.scanner.finish()
        self.reader.include(self.reader.report.sources.find(name, self.reader.frame.location()))

    def define(self, label: str) -> None:
        """A label in front of `.macro` is the macro's name."""
        try:
            name = (label or self.scanner.name()).lower()
            self.scanner.more()
            signature = self._signature()
            if name in self.by_name:
                raise Problem(f"the macro {quoted(name)} is already defined", self.scanner.first)
        except Problem as problem:
            raise FatalProblem(problem.message, problem.column) from None
        body = self._body(frozenset((".macro",)), (".endm", ".endmacro"))
        self.by_name[name] = Macro(name, signature, body, self.alternate)

    def _signature(self) -> Signature:
        scanner, signature = self.scanner, Signature()
        while scanner.char != END:
            if signature.vararg >= 0:
                raise Problem("no parameter can follow a :vararg one", scanner.position)
            index, name = len(signature.names), scanner.name()
            if name in signature.names:
                raise Problem(f"the parameter {quoted(name)} is named twice")
            signature.names.append(name)
            qualifier = scanner.word() if scanner.accept(ord(":")) else None
            if qualifier == "req":
                signature.required.append(index)
            elif qualifier == "vararg":
                signature.vararg = index
            elif qualifier is not None:
                raise Problem(f"a parameter can be :req or :vararg, not {quoted(':' + qualifier)}")
            signature.defaults.append(self._argument() if scanner.accept(ord("=")) else "")
            scanner.more()
        return signature

    def _body(self, openers: frozenset[str], closers: tuple[str, ...]) -> Body:
        body, scanner, depth = Body(), Scanner(), 1
        opened_at = self.reader.frame.location()
        while depth:
            statement = self.reader.next_statement()
            if statement is None:
                self.reader.report.error(opened_at, Problem(f"this block has no {closers[0]}"))
                return Body()
            directive = directive_of(scanner, statement)
            depth += (directive in openers) - (directive in closers)
            # Labels in front of the closing directive belong to the body.
            statement = statement if depth else statement[: scanner.operand_start]
            if statement and not statement.isspace():
                body.statements.append(statement.rstrip())
                body.locations.append(self.reader.frame.location())
        return body

    def purge(self) -> None:
        while True:
            name = self.scanner.name()
            if self.by_name.pop(name.lower(), None) is None:
                self.reader.warn(f"there is no macro {quoted(name)} to purge")
            if not self.scanner.more():
                return

    def call(self, macro: Macro) -> None:
        values = self._arguments(macro)
        if macro.alternate != self.alternate:
            macro.template = macro.cut(self.alternate)
        for name in macro.local_names:
            values.append(f".LL{self.calls}.{name}")
        if macro.template.counts_calls:
            values += [str(self.calls), str(macro.calls)]
        self.calls += 1
        macro.calls += 1
        characters = macro.template.size(values)
        self.reader.charge(len(macro.body.statements) + characters // _CHARACTERS_PER_STATEMENT)
        frame = Expansion(macro.name, macro.template.expand(values), macro.body.locations)
        frame.call_site, frame.called_at = self.reader.location(), self.reader.frame.location()
        frame.open_conditions = len(self.conditions.open)
        self.reader.push(frame)

    def _arguments(self, macro: Macro) -> list[str]:
        scanner, signature = self.scanner, macro.signature
        values = signature.defaults.copy()
        following = 0
        while scanner.char != END:
            index = self._keyword(macro)
            if index < 0:
                index, following = following, following + 1
            if index >= len(values):
                count = "1 argument" if len(values) == 1 else f"{len(values)} arguments"
                raise Problem(f"the macro {quoted(macro.name)} takes {count}", scanner.position)
            given = squeezed(scanner.rest()) if index == signature.vararg else self._argument()
            values[index] = given or values[index]
            scanner.more()
        for index in signature.required:
            if not values[index]:
                raise Problem(
                    f"the macro {quoted(macro.name)} needs a value for {quoted(signature.names[index])}"
                )
        return values

    def _keyword(self, macro: Macro) -> int:
        """Passes `name=` and gives that parameter's index, or gives -1."""
        scanner, start = self.scanner, self.scanner.position
        if self.alternate or not in_name(scanner.char) or scanner.text.find("=", start, scanner.end) < 0:
            return -1
        name = scanner.word()
        if scanner.following() == ord("=") or not scanner.accept(ord("=")):
            scanner.move_to(start)
            return -1
        if name not in macro.signature.names:
            raise Problem(f"the macro {quoted(macro.name)} has no parameter {quoted(name)}")
        return macro.signature.names.index(name)

    def _argument(self) -> str:
        scanner = self.scanner
        if self.alternate and scanner.accept(ord("%")):
            return str(self.expressions.constant())
        if self.alternate and scanner.char == ord("<"):
            return read_alternate_strings(scanner)
        if self.alternate and scanner.char == QUOTE:
            return f'"{read_alternate_strings(scanner)}"'
        return read_argument(scanner)

    def leave(self) -> None:
        frames = [*self.reader.outer, self.reader.frame]
        while frames:
            frame = frames.pop()
            # As in GNU as, a repeat is a macro too, whose body is all its turns.
            if isinstance(frame, Expansion):
                del self.conditions.open[frame.open_conditions :]
                self.reader.leave(frame)
                return
        raise Problem(".exitm is outside any macro")

    def repeat(self) -> None:
        try:
            count = self.expressions.ranged("the count of .rept", 0, MAX_EXPANSION)
            self.scanner.finish()
        except Problem as problem:
            raise FatalProblem(problem.message, problem.column) from None
        body = self._body(_REPEATS, (".endr",))
        counts_turns = any("\\+" in statement for statement in body.statements)
        self._start(
            Repeat(
                body, count, Template(body.statements, [" "], False) if counts_turns else None, [], self.calls
            )
        )

    def iterate(self, by_character: bool) -> None:
        scanner = self.scanner
        name = scanner.name()
        scanner.more()
        items: list[str] = [""] if scanner.char == END else []
        if by_character:
            items += _characters(scanner.rest())
        while scanner.char != END:
            items.append(self._argument())
            scanner.more()
        body = self._body(_REPEATS, (".endr",))
        self._start(
            Repeat(body, len(items), Template(body.statements, [name], self.alternate), items, self.calls)
        )

    def _start(self, frame: Repeat) -> None:
        characters = frame.count * sum(len(statement) for statement in frame.body.statements)
        if frame.template is not None and frame.items:
            characters = sum(frame.template.size(frame.values(turn)) for turn in range(frame.count))
        cost = frame.count * len(frame.body.statements) + characters // _CHARACTERS_PER_STATEMENT
        foreseen = cost * self.reader.frame.repeats
        self.reader.charge(foreseen if foreseen > MAX_EXPANSION * _CONDITIONAL_SLACK else cost)
        frame.open_conditions = len(self.conditions.open)
        if cost:
            self.reader.push(frame)


def _unmatched(closer: str, opener: str) -> None:
    raise Problem(f"{closer} has no {opener} before it")


def _without_locals(body: Body, names: list[str]) -> Body:
    """Under `.altmacro`: moves the names of each `LOCAL name, ...` to `names`. Inner macros keep theirs."""
    rest, scanner, depth = Body(), Scanner(), 0
    for statement, location in zip(body.statements, body.locations, strict=True):
        directive = directive_of(scanner, statement)
        depth += (directive == ".macro") - (directive in (".endm", ".endmacro"))
        words = statement.replace(",", " ").split()
        if not depth and len(words) > 1 and words[0].lower() == "local" and in_name(ord(words[1][0])):
            names += words[1:]
        else:
            rest.statements.append(statement)
            rest.locations.append(location)
    return rest


def _characters(text: str) -> list[str]:
    """The bytes that `.irpc` goes through. Quotes are left out, and so are spaces outside them."""
    kept = [piece if index % 2 else "".join(piece.split()) for index, piece in enumerate(text.split('"'))]
    return [decode(bytes([byte])) for byte in encode("".join(kept))]
