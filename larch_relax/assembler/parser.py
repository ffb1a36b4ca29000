"""The loop over lines. It remembers what each distinct line means, and hands the others to their parsers."""

from typing import Final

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
from larch_relax.assembler.reader import FileFrame, is_plain
from larch_relax.assembler.scanner import END, QUOTE, Scanner, in_name
from larch_relax.assembler.sources import SourceFile
from larch_relax.assembler.statements import NOTHING, Handler, Statement
from larch_relax.assembler.unit import Unit
from larch_relax.gnu_options import suggestion

_REMEMBERED_LINES: Final = 20_000
"""Enough for the lines that come back often, and few enough to stay in the processor's cache."""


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
            **self.procedures.directives(),
            **self.rows.directives(),
        }
        self.trace = None if options.listing is None else Trace(unit)
        self._forms: dict[str, Form] = {}
        self._remembered: dict[str, Statement] = {}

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
            if frame.index == len(frame.lines):
                if not reader.outer:
                    return
                if not frame.refill():
                    reader.pop()
                continue
            line = frame.lines[frame.index]
            frame.index += 1
            cut = line.find("#")
            code = line if cut < 0 else line[:cut]
            if self.trace is not None:
                self.trace.begin(code)
            if cut == 0:
                reader.read_hash_line(line)
                continue
            # Compilers' labels, a third of their lines, never come twice.
            statement = None if code.startswith(".L") else self._remembered.get(code)
            if statement is None:
                self._parse_line(line, code)
            else:
                self._carry_out(statement, code)
            if self.unit.part.holds_only_zeros:
                self._check_zeros(code)

    def _check_zeros(self, text: str) -> None:
        self.scanner.start(text)
        self.unit.part.check_zeros()

    def _carry_out(self, statement: Statement, text: str) -> None:
        if statement.is_instruction and self.rows.automatic:
            self.rows.note_instruction()
        try:
            statement.run(self.unit)
        except Problem:
            self.scanner.start(text)
            raise

    def _parse_line(self, line: str, code: str) -> None:
        """`code` is the line up to its first `#`, which may not be where its comment starts."""
        text, is_whole = code, True
        if not self.reader.frame.all_plain and not is_plain(code):
            frame, location = self.reader.frame, self.reader.frame.location()
            text = self.reader.first_statement(line)
            if self.trace is not None:
                self.trace.steps[-1].text = text
            is_one_statement = self.reader.frame is frame and frame.location() == location
            is_whole = is_one_statement and (text == code or line == code)
        scanner = self.scanner
        scanner.start(text)
        self.expressions.used_symbols = False
        self.expressions.unwritten = 0
        statement = self._parse_statement() if scanner.char != END else NOTHING
        if scanner.char != END:
            scanner.finish()
        if statement is not None:
            self._carry_out(statement, text)
            if is_whole and not self.expressions.used_symbols:
                if len(self._remembered) == _REMEMBERED_LINES:
                    self._remembered.clear()
                self._remembered[code] = statement

    def _parse_statement(self) -> Statement | None:
        scanner = self.scanner
        while True:
            if not in_name(scanner.char) and scanner.char != QUOTE:
                raise scanner.expected("an instruction, a directive or a label")
            word = scanner.name()
            if scanner.accept(ord(":")):
                if scanner.char == ord(".") and self._accepts_macro():
                    self._remembered.clear()
                    self.macros.define(word)
                    return None
                self.expressions.used_symbols = True
                self.symbols.label(word)
                if self.rows.marks_labels:
                    self.rows.note_label()
                if scanner.char == END:
                    return None
            elif scanner.accept(ord("=")):
                if scanner.accept(ord("=")):
                    self.symbols.assign_lazily(word)
                else:
                    self.symbols.assign(word, True)
                return None
            else:
                return self._dispatch(word)

    def _accepts_macro(self) -> bool:
        start = self.scanner.position
        if self.scanner.word().lower() == ".macro":
            return True
        self.scanner.move_to(start)
        return False

    def _dispatch(self, word: str) -> Statement | None:
        if self.macros.by_name:
            macro = self.macros.by_name.get(word)
            if macro is not None:
                self.macros.call(macro)
                return None
        if ord(word[0]) == ord("."):
            handler = self.directives.get(word)
            if handler is not None:
                if word == ".macro":
                    # The macro may take a name that is in use.
                    self._remembered.clear()
                return handler()
        form = self._forms.get(word)
        if form is not None:
            return self.instructions.parse(form)
        if word in SEQUENCES:
            return self.sequences.parse(word)
        if word != word.lower():
            return self._dispatch(word.lower())
        if word in ALIASES or word in isa.rows():
            self._forms[word] = form_of(word, self.instructions)
            return self._dispatch(word)
        raise self._unknown(word)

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
