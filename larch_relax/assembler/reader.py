"""The stack of inputs, from files down to macro expansions, and the cutting of lines into statements."""

import re
from typing import Final

from mypy_extensions import i64

from larch_relax.assembler.problems import MAX_EXPANSION, MAX_NESTING, FatalProblem, Problem
from larch_relax.assembler.report import Message, Report
from larch_relax.assembler.scanner import QUOTE, Scanner, character_end, is_digit, string_end
from larch_relax.assembler.sources import LINE_MARKER, NOWHERE, SourceFile
from larch_relax.assembler.text import ALL_CODES, NOT_ASCII, codes_of
from larch_relax.interrupts import allow_interrupt

_PREPROCESSOR_LINE: Final = r'#(include\s*["<]|(define|ifdef|ifndef)\s+\w|if\s)'
_INVISIBLE_SPACES: Final = "\xa0\u200b\u202f\ufeff"
_IS_PLAIN: Final = bytes(code != NOT_ASCII and chr(code) not in "\n#;/'\"" for code in ALL_CODES)
_COST_OF_FRAME: Final = 8
_COST_OF_FILE: Final = 128


class Frame:
    """Lines to assemble, as one text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.codes = codes_of(text)
        self.size: i64 = len(text)
        self.all_plain = is_plain(text)
        """Spares looking for the `plain_end` of each line."""
        self.position: i64 = 0
        """Where the next line starts."""
        self._next_hash: i64 = -1
        self.lines_taken: i64 = 0
        self.call_site = NOWHERE
        """Within a macro, the location of the outermost call."""
        self.repeats = 1
        """How often the enclosing repeats, multiplied, will come back to this frame."""

    def load(self, text: str) -> None:
        if text is not self.text:
            self.text, self.codes, self.size, self.all_plain = text, codes_of(text), len(text), is_plain(text)
        self.position, self._next_hash = 0, -1

    def refill(self) -> bool:
        return False

    def pass_line(self) -> i64:
        """Gives the line's end."""
        end: i64 = self.text.find("\n", self.position)
        if end < 0:
            end = self.size
        self.position = end + 1
        self.lines_taken += 1
        return end

    def take_line(self) -> str:
        start = self.position
        return self.text[start : self.pass_line()]

    def first_hash(self, start: i64, end: i64) -> i64:
        """Where the first `#` of the last line is, or else its end."""
        if self._next_hash < start:
            self._next_hash = self.text.find("#", start)
            if self._next_hash < 0:
                self._next_hash = self.size
        return self._next_hash if self._next_hash < end else end

    def location(self) -> int:
        """Of the line that was taken last."""
        return NOWHERE


class FileFrame(Frame):
    def __init__(self, file: SourceFile) -> None:
        super().__init__("")
        self.file = file
        self.chunks = file.chunks()
        self.base: i64 = file.base

    def refill(self) -> bool:
        allow_interrupt()
        self.note_lines_read()
        chunk = next(self.chunks, None)
        if chunk is None:
            return False
        self.load(chunk)
        return True

    def note_lines_read(self) -> None:
        self.file.lines_read = max(self.file.lines_read, self.lines_taken, 1)

    def location(self) -> int:
        return self.base + self.lines_taken


class SplitLine(Frame):
    """The statements that follow the first of a line."""

    def __init__(self, statements: list[str], line_location: int) -> None:
        super().__init__(as_lines(statements))
        self.line_location = line_location

    def location(self) -> int:
        return self.line_location


class Expansion(Frame):
    """The body of a macro, if it has a `name`, or of a repeat."""

    def __init__(self, name: str, text: str, locations: list[int]) -> None:
        super().__init__(text)
        self.name = name
        self.locations = locations
        self.called_at = NOWHERE
        self.open_conditions = 0

    def location(self) -> int:
        return self.locations[max(self.lines_taken, 1) - 1]


class Reader:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.frame = Frame("")
        self.outer: list[Frame] = []
        self.expanded = 0

    def location(self) -> int:
        """Where to report what is found out later: in a macro, that is the call."""
        return self.frame.call_site or self.frame.location()

    def push(self, frame: Frame) -> None:
        if len(self.outer) > MAX_NESTING:
            raise FatalProblem(
                f"macros, repeats and includes nest over {MAX_NESTING} deep; does one call itself?"
            )
        frame.call_site = frame.call_site or self.frame.call_site
        frame.repeats *= self.frame.repeats
        self.outer.append(self.frame)
        self.frame = frame

    def pop(self) -> None:
        self.frame = self.outer.pop()

    def leave(self, frame: Frame) -> None:
        while self.frame is not frame:
            if isinstance(self.frame, FileFrame):
                self.frame.note_lines_read()
            self.pop()
        self.pop()

    def include(self, file: SourceFile) -> None:
        """A file that is read again counts as an expansion."""
        self.charge(_COST_OF_FILE + file.lines_read)
        self.push(FileFrame(file))

    def renumber(self, name: str, line: int) -> None:
        """Gives the next line a number, and a file if one is named. That ends with an expansion."""
        sources, frame = self.report.sources, self.frame
        here = frame.location()
        name = name or sources.origin(here)[0]
        for enclosing in reversed(self.outer):
            frame = enclosing if isinstance(frame, SplitLine) else frame
        if isinstance(frame, FileFrame):
            frame.file.add_marker(here - frame.file.base, name, line)
        elif isinstance(frame, Expansion):
            self.charge(len(frame.locations))
            first = sources.unread(name).base + line
            following = [first + max(at - here - 1, 0) for at in frame.locations[frame.lines_taken :]]
            frame.locations = frame.locations[: frame.lines_taken] + following
            # Its lines now count as source of their own, not as part of the call.
            frame.call_site = NOWHERE

    def complain(self, problem: Problem, scanner: Scanner) -> None:
        column = problem.column if problem.column >= 0 else scanner.operand_start
        self.message("error", problem.message, scanner.statement(), column - scanner.first)
        if isinstance(problem, FatalProblem):
            self.report.stop_on_errors()

    def warn(self, text: str) -> None:
        self.message("warning", text, "", -1)

    def charge(self, statements: int) -> None:
        """Bounds the work that a short source can ask for."""
        allow_interrupt()
        self.expanded += statements + _COST_OF_FRAME
        if self.expanded > MAX_EXPANSION:
            raise FatalProblem(f"macros, repeats and includes make over {MAX_EXPANSION} statements")

    def message(self, severity: str, text: str, statement: str, column: int) -> None:
        message = Message(severity, text, self.frame.location())
        message.statement, message.column = statement, column
        for frame in reversed([*self.outer, self.frame]):
            if isinstance(frame, Expansion) and frame.name:
                message.calls.append((frame.name, frame.called_at))
        del message.calls[3:-1]
        self.report.add(message)

    def next_statement(self) -> str | None:
        """For reading ahead, which never passes the end of the present file or expansion."""
        while True:
            frame = self.frame
            if frame.position >= frame.size:
                if isinstance(frame, SplitLine):
                    self.pop()
                elif not isinstance(frame, FileFrame) or not frame.refill():
                    return None
                continue
            line = frame.take_line()
            if line.startswith("#"):
                self.read_hash_line(line)
            elif "#" not in line and is_plain(line):
                return line
            else:
                return self.first_statement(line)

    def first_statement(self, line: str) -> str:
        """Cuts the comments from a line, and leaves the statements after its first to be read next."""
        location = self.frame.location()
        statements = self._split(line)
        if len(statements) > 1:
            self.push(SplitLine(statements[1:], location))
        return statements[0]

    def _split(self, line: str) -> list[str]:
        statements: list[str] = []
        pieces: list[str] = []
        codes = codes_of(line)
        start: i64 = 0
        while True:
            stop = plain_end(line, codes, start, len(line))
            pieces.append(line[start:stop])
            if stop == len(line) or codes[stop] == ord("#") or line.startswith("//", stop):
                return [*statements, "".join(pieces)]
            start = stop + 1
            if codes[stop] == ord(";"):
                statements.append("".join(pieces))
                pieces.clear()
                continue
            pieces.append(" ")
            if codes[stop] == ord("/"):
                closing_line, start = self._skip_comment(line, stop + 2)
                if closing_line is not line:
                    line, codes = closing_line, codes_of(closing_line)

    def _skip_comment(self, line: str, position: int) -> tuple[str, int]:
        """Gives the line on which a block comment ends, and the position behind it."""
        frame, opened_at = self.frame, self.frame.location()
        end = line.find("*/", position)
        while end < 0:
            if frame.position >= frame.size and not (isinstance(frame, FileFrame) and frame.refill()):
                self.report.error(opened_at, Problem("this comment has no closing */"))
                return "", 0
            line = frame.take_line()
            end = line.find("*/")
        return line, end + 2

    def read_hash_line(self, line: str) -> None:
        """A line that starts with `#` is a comment, unless a preprocessor left it or should have seen it."""
        frame = self.frame
        if len(line) < 5 or not isinstance(frame, FileFrame):
            return
        if is_digit(ord(line[2])) or line.startswith("#line"):
            marker = re.match(LINE_MARKER, line)
            if marker:
                name = re.sub(r"\\(.)", r"\1", marker[2])
                frame.file.add_marker(frame.location() - frame.file.base, name, int(marker[1]))
        elif line[1] in "id" and re.match(_PREPROCESSOR_LINE, line):
            text = "this line is only a comment here; the C preprocessor runs on files whose names end in .S"
            self.report.warn(frame.location(), text)


def as_lines(statements: list[str]) -> str:
    return "\n".join([*statements, ""])


def plain_end(text: str, codes: bytes, position: i64, end: i64) -> i64:
    """How far a line can be read as it stands: to a comment, a `;`, an odd space or its `end`."""
    while True:
        while _IS_PLAIN[codes[position]]:
            position += 1
        code: i64 = codes[position]
        if code == QUOTE:
            position = _literal_end(text, position, end)
        elif code == ord("'"):
            position = character_end(codes, position, end)
        elif code == ord("/"):
            if codes[position + 1] == ord("/") or codes[position + 1] == ord("*"):
                return position
            position += 1
        elif code == NOT_ASCII and text[position] not in _INVISIBLE_SPACES:
            position += 1
        else:
            return position


def is_plain(code: str) -> bool:
    """Whether each line, up to any `#`, is one statement with no comment, string or odd space."""
    return code.isascii() and not ('"' in code or ";" in code or "/" in code or "'" in code)


def directive_of(scanner: Scanner, statement: str) -> str:
    """The first word behind any labels, in lower case."""
    scanner.start(statement)
    word = scanner.word()
    while word and scanner.accept(ord(":")):
        word = scanner.word()
    return word.lower() if word.startswith(".") else ""


def _literal_end(text: str, position: i64, end: i64) -> i64:
    """An open string is reported only if its statement is assembled."""
    try:
        return string_end(text, position, end)
    except Problem:
        return end
