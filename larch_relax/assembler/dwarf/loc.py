"""`.file` and `.loc`, which record the rows of the line table; or with -g, a row for each instruction."""

from typing import Final

from mypy_extensions import mypyc_attr

from larch_relax.assembler.arithmetic import OCTA
from larch_relax.assembler.encoding import decode
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.model import PLACEHOLDER, ZERO, Align, Formula, Part, number
from larch_relax.assembler.problems import MAX_FILE_NUMBER, Problem, quoted
from larch_relax.assembler.scanner import END, QUOTE, Scanner, is_digit
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.unit import Unit
from larch_relax.gnu_options import suggestion

IS_STATEMENT: Final = 1
BASIC_BLOCK: Final = 2
PROLOGUE_END: Final = 4
EPILOGUE_BEGIN: Final = 8
FIXED: Final = 16
"""The row is where its `.loc` stood. Others belong to the next instruction, behind any alignment."""
RESETS_VIEW: Final = 32

_FLAGS: Final = {"basic_block": BASIC_BLOCK, "prologue_end": PROLOGUE_END, "epilogue_begin": EPILOGUE_BEGIN}
_KEYWORDS: Final = (*_FLAGS, "is_stmt", "isa", "discriminator", "view")
_MAX_NUMBER: Final = 0xFFFFFFFF


class LineFile:
    def __init__(self, folder: str, name: str, md5: bytes = b"", text: str = "") -> None:
        self.folder = folder
        self.name = name
        self.md5 = md5
        self.text = text

    def moved(self, folder: str, name: str) -> "LineFile":
        return LineFile(folder, name, self.md5, self.text)


@mypyc_attr(acyclic=True)
class Row:
    def __init__(self, position: int, file: int, line: int, column: int, flags: int, isa: int) -> None:
        self.position = position
        self.file = file
        self.line = line
        self.column = column
        self.flags = flags
        self.isa = isa
        self.discriminator = 0


class Run:
    """The rows of one subsection."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.rows: list[Row] = []
        self.view = 0
        """Of the last row: how many rows before it have the same address."""

    def settle_last_row(self) -> None:
        row = self.rows[-1]
        if not row.flags & FIXED:
            row.position = self.part.behind_alignments(row.position)


class LineRows:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit, automatic: bool) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit
        self.automatic = automatic
        """Rows describe the assembly source itself. A numbered `.file` ends that."""
        self.marks_labels = False
        self.files: dict[int, LineFile] = {}
        self.runs: dict[Part, Run] = {}
        self._last = Row(0, 1, 1, 0, IS_STATEMENT, 0)
        self._numbers: dict[str, int] = {}
        self._views: list[Formula] = []

    def directives(self) -> dict[str, Handler]:
        return {".file": self.name_file, ".loc": self.locate, ".loc_mark_labels": self.mark_labels}

    def name_file(self) -> None:
        scanner = self.scanner
        if scanner.char == QUOTE:
            self.unit.symbols.source_names.append(self._text())
            return
        index = self.expressions.ranged("a file's number", 0, MAX_FILE_NUMBER)
        file = self._read_file()
        if self.automatic:
            self.automatic = False
            self.files.clear()
            self.runs.clear()
        known = self.files.setdefault(index, file)
        if known.name != file.name:
            raise Problem(f"file number {index} already names {quoted(known.name)}")

    def _read_file(self) -> LineFile:
        scanner, file = self.scanner, LineFile("", self._text())
        if scanner.char == QUOTE:
            file.folder, file.name = file.name, self._text()
        while scanner.char != END:
            word = scanner.word()
            if word == "md5":
                file.md5 = (self.expressions.known(self.expressions.value(OCTA)) % (1 << 128)).to_bytes(
                    16, "big"
                )
            elif word == "source":
                file.text = self._text()
            else:
                raise Problem("only 'md5' or 'source' can follow the name of a file")
        return file

    def _text(self) -> str:
        return decode(self.scanner.string().partition(b"\0")[0])

    def _run(self) -> Run:
        part = self.unit.part
        run = self.runs.get(part)
        if run is None:
            run = self.runs[part] = Run(part)
        return run

    def _source_line(self) -> tuple[int, int]:
        name, line = self.unit.reader.report.sources.origin(self.unit.location())
        if name not in self._numbers:
            self._numbers[name] = len(self._numbers) + 1
            self.files[len(self._numbers)] = LineFile("", name)
        return self._numbers[name], line

    def note_instruction(self) -> None:
        rows, (file, line) = self._run().rows, self._source_line()
        if not rows or rows[-1].line != line or rows[-1].file != file:
            rows.append(Row(len(self.unit.part.data), file, line, 0, IS_STATEMENT | FIXED, 0))

    def mark_labels(self) -> None:
        self.marks_labels = self.expressions.constant() != 0

    def note_label(self) -> None:
        """A label in code starts a basic block, on the line that holds there."""
        part, last = self.unit.part, self._last
        if not part.section.is_code or not (self.automatic or last.file in self.files):
            return
        rows = self._run().rows
        is_pending = bool(rows) and rows[-1] is last and last.position == len(part.data)
        if is_pending and not last.flags & FIXED:
            last.flags |= BASIC_BLOCK | FIXED
            return
        file, line = self._source_line() if self.automatic else (last.file, last.line)
        if rows:
            self._run().settle_last_row()
        flags = last.flags & IS_STATEMENT | BASIC_BLOCK | FIXED
        rows.append(Row(len(part.data), file, line, last.column, flags, last.isa))

    def locate(self) -> None:
        scanner, last = self.scanner, self._last
        file = self._number("a file's number")
        if file not in self.files or self.automatic:
            raise Problem(f"no .file has given the number {file}")
        line = self._number("a line's number")
        column = self._number("a column") if is_digit(scanner.char) else last.column
        row = self._last = Row(
            len(self.unit.part.data), file, line, column, last.flags & IS_STATEMENT, last.isa
        )
        run = self._run()
        if run.rows:
            run.settle_last_row()
            run.view = run.view + 1 if _is_same_address(run.part, run.rows[-1].position) else 0
        run.rows.append(row)
        while scanner.char != END:
            self._read_keyword(scanner.word(), row, run)

    def _number(self, what: str) -> int:
        return self.expressions.ranged(what, 0, _MAX_NUMBER)

    def _read_keyword(self, word: str, row: Row, run: Run) -> None:
        if word == "view":
            self._read_view(row, run)
        elif word == "is_stmt":
            row.flags = row.flags & ~IS_STATEMENT | self.expressions.ranged("is_stmt", 0, 1)
        elif word == "discriminator":
            row.discriminator = self._number("a discriminator")
        elif word == "isa":
            row.isa = self._number("an ISA")
        elif word in _FLAGS:
            row.flags |= _FLAGS[word]
        elif word:
            raise Problem(f"unknown word {quoted(word)} in .loc{suggestion(word, _KEYWORDS)}")
        else:
            self.scanner.finish()

    def _read_view(self, row: Row, run: Run) -> None:
        scanner = self.scanner
        row.flags |= FIXED
        if scanner.char == ord("-") or is_digit(scanner.char):
            if scanner.char == ord("-"):
                row.flags |= RESETS_VIEW
                run.view = 0
            if self.expressions.constant() or run.view:
                raise Problem("a view given as a number must be 0, at a new address, or -0")
            return
        while len(self._views) <= run.view:
            self._views.append(Formula("", number(len(self._views)), ZERO, 0))
        symbols = self.unit.symbols
        symbols.to_define(symbols.at(scanner.name_span()), True).formula = self._views[run.view]


def _is_same_address(part: Part, position: int) -> bool:
    """Whether nothing lies behind a position but, at most, an alignment that needs no padding."""
    if position + PLACEHOLDER == len(part.data) and part.gaps and part.gaps[-1].position == position:
        gap = part.gaps[-1]
        return isinstance(gap, Align) and not gap.relaxed and not gap.size
    return position == len(part.data)
