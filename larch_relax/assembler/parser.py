"""The loop over lines. It remembers what each distinct line means, and hands the others to their parsers."""

from typing import Final

from mypy_extensions import i64

from larch_relax.arch import instructions as isa
from larch_relax.assembler.conditions import Conditions
from larch_relax.assembler.directives.control import Control, refusal
from larch_relax.assembler.directives.data import Data
from larch_relax.assembler.directives.notes import Notes
from larch_relax.assembler.directives.padding import Padding
from larch_relax.assembler.directives.sections import Sections
from larch_relax.assembler.directives.symbols import Symbols
from larch_relax.assembler.dwarf.cfi import Procedures
from larch_relax.assembler.dwarf.loc import LineRows
from larch_relax.assembler.evaluator import Evaluator
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.instructions import Form, InstructionParser
from larch_relax.assembler.listing.trace import Trace
from larch_relax.assembler.macros import Macros
from larch_relax.assembler.options import Options
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.pseudos import ALIASES, SEQUENCES, Sequences, form_of
from larch_relax.assembler.reader import FileFrame, Frame, plain_end
from larch_relax.assembler.scanner import END, Scanner
from larch_relax.assembler.sources import SourceFile
from larch_relax.assembler.statements import NOTHING, Handler, Statement
from larch_relax.assembler.text import DOT, Span, TextCache
from larch_relax.assembler.unit import Unit
from larch_relax.gnu_options import suggestion

_COLON: Final = ord(":")
_EQUALS: Final = ord("=")


class Keyword:
    """The first word of a statement, with what it is known to mean."""

    def __init__(self, name: str, handler: Handler | None) -> None:
        self.name = name
        self.handler = handler
        self.form: Form | None = None


class Parser:
    def __init__(self, unit: Unit, evaluator: Evaluator, options: Options) -> None:
        self.unit = unit
        self.reader = reader = unit.reader
        self.scanner = scanner = Scanner()
        self.expressions = expressions = Expressions(scanner, unit, evaluator)
        machine = options.machine or ("la64" if options.bits == 64 else "la32")
        self.instructions = InstructionParser(scanner, expressions, unit, machine)
        self.sequences = Sequences(self.instructions, options)
        self.conditions = Conditions(scanner, expressions, reader)
        self.macros = Macros(scanner, expressions, reader, self.conditions)
        self.macros.alternate = options.alternate
        self.procedures = Procedures(scanner, expressions, unit)
        self.rows = LineRows(scanner, expressions, unit, options.debug)
        self.notes = Notes(scanner, expressions, unit)
        padding = Padding(scanner, expressions, unit)
        self.symbols = Symbols(padding)
        self.directives: dict[str, Handler] = {
            **Data(scanner, expressions, unit).directives(),
            **Sections(scanner, expressions, unit).directives(),
            **Control(scanner, expressions, unit).directives(),
            **self.notes.directives(),
            **padding.directives(),
            **self.symbols.directives(),
            **self.conditions.directives(),
            **self.macros.directives(),
            ".macro": self._define_macro,
            **self.procedures.directives(),
            **self.rows.directives(),
        }
        self.trace = None if options.listing is None else Trace(unit)
        self._keywords: dict[str, Keyword] = {}
        self._recent_keywords: TextCache[Keyword] = TextCache(4)
        self._remembered: TextCache[Statement] = TextCache(8)

    def parse(self, file: SourceFile) -> None:
        reader = self.reader
        reader.push(FileFrame(file))
        while reader.outer:
            try:
                self._run()
            except Problem as problem:
                reader.complain(problem, self.scanner)
                self.unit.part.drop_unwritten_fixups()

    def finish(self) -> None:
        if self.trace is not None:
            self.trace.end()
        self.conditions.finish()
        self.expressions.check_assumptions()
        self.procedures.finish()

    def _run(self) -> None:
        reader = self.reader
        while True:
            frame = reader.frame
            start = frame.position
            if start >= frame.size:
                if not reader.outer:
                    return
                if not frame.refill():
                    reader.pop()
                continue
            text, codes, end = frame.text, frame.codes, frame.pass_line()
            cut = frame.first_hash(start, end)
            if self.trace is not None:
                self.trace.begin(text[start:cut])
            if cut == start and cut < end:
                reader.read_hash_line(text[start:end])
                continue
            # Compilers' labels, a third of their lines, never come twice.
            if codes[start] == DOT and codes[start + 1] == ord("L"):
                self._parse_line(frame, start, cut, end)
            elif (statement := self._remembered.get(codes, start, cut)) is None:
                if (statement := self._parse_line(frame, start, cut, end)) is not None:
                    self._remembered.put(codes, start, cut, statement)
            else:
                try:
                    self._carry_out(statement)
                except Problem:
                    self.scanner.start_within(text, codes, start, cut)
                    raise
            if self.unit.part.holds_only_zeros:
                self.scanner.start_within(text, codes, start, cut)
                self.unit.part.check_zeros()

    def _carry_out(self, statement: Statement) -> None:
        if statement.is_instruction and self.rows.automatic:
            self.rows.note_instruction()
        statement.run(self.unit)

    def _parse_line(self, frame: Frame, start: i64, cut: i64, end: i64) -> Statement | None:
        """Carries out the line, and gives its statement if that can be used again.

        `cut` is at the line's first `#`, which may not be where its comment starts.
        """
        scanner, codes = self.scanner, frame.codes
        stop = cut if frame.all_plain else plain_end(frame.text, codes, start, end)
        if stop == end or codes[stop] == ord("#"):
            scanner.start_within(frame.text, codes, start, stop)
            is_whole = stop == cut
        else:
            location = frame.location()
            scanner.start(self.reader.first_statement(frame.text[start:end]))
            is_whole = self.reader.frame is frame and frame.location() == location and cut == end
        if self.trace is not None:
            self.trace.steps[-1].text = scanner.statement()
        self.expressions.used_symbols = False
        self.expressions.unwritten = 0
        statement = self._parse_statement() if scanner.char != END else NOTHING
        if scanner.char != END:
            scanner.finish()
        if statement is None:
            return None
        try:
            self._carry_out(statement)
        except Problem:
            scanner.start(scanner.statement())
            raise
        return statement if is_whole and not self.expressions.used_symbols else None

    def _parse_statement(self) -> Statement | None:
        scanner = self.scanner
        while True:
            name = scanner.name_span("an instruction, a directive or a label")
            if scanner.char == _COLON:
                scanner.move_to(scanner.position + 1)
                if scanner.char == DOT and self._accepts_macro():
                    self._define_macro(name.string())
                    return None
                self.expressions.used_symbols = True
                self.symbols.label(name)
                if self.rows.marks_labels:
                    self.rows.note_label()
                if scanner.char == END:
                    return None
            elif scanner.char == _EQUALS:
                scanner.move_to(scanner.position + 1)
                if scanner.accept(_EQUALS):
                    self.symbols.assign_lazily(name)
                else:
                    self.symbols.assign(name, True)
                return None
            else:
                return self._dispatch(self._keyword_at(name))

    def _keyword_at(self, name: Span) -> Keyword:
        keyword = self._recent_keywords.get(name.codes, name.start, name.end)
        if keyword is None:
            keyword = self._keyword(name.string())
            self._recent_keywords.put(name.codes, name.start, name.end, keyword)
        return keyword

    def _keyword(self, word: str) -> Keyword:
        if word not in self._keywords:
            self._keywords[word] = Keyword(word, self.directives.get(word))
        return self._keywords[word]

    def _accepts_macro(self) -> bool:
        start = self.scanner.position
        if self.scanner.word().lower() == ".macro":
            return True
        self.scanner.move_to(start)
        return False

    def _dispatch(self, keyword: Keyword) -> Statement | None:
        word = keyword.name
        if self.macros.by_name:
            macro = self.macros.by_name.get(word)
            if macro is not None:
                self.macros.call(macro)
                return None
        if keyword.form is not None:
            return self.instructions.parse(keyword.form)
        if keyword.handler is not None:
            return keyword.handler()
        if word in SEQUENCES:
            return self.sequences.parse(word)
        if word != word.lower():
            return self._dispatch(self._keyword(word.lower()))
        if word in ALIASES or word in isa.rows():
            keyword.form = form_of(word, self.instructions)
            return self._dispatch(keyword)
        raise self._unknown(word)

    def _define_macro(self, label: str = "") -> None:
        # The macro may take a name that is in use.
        self._remembered.clear()
        self.macros.define(label)

    def _unknown(self, word: str) -> Problem:
        if word.startswith("."):
            return Problem(
                refusal(word) or f"unknown directive {quoted(word)}{suggestion(word, self.directives)}"
            )
        known = [*isa.rows(), *ALIASES, *SEQUENCES, *self.macros.by_name]
        family = sorted([name for name in known if name.startswith(word + ".")])
        if family:
            return Problem(
                f"{quoted(word)} needs a suffix: {', '.join(family[:8])}{', ...' if family[8:] else ''}"
            )
        return Problem(f"unknown instruction {quoted(word)}{suggestion(word, known)}")
