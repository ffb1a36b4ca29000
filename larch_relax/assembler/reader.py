"""The stack of inputs, from files down to macro expansions, and the cutting of lines into statements."""

import re
from typing import Final

from mypy_extensions import i64

from larch_relax.assembler.problems import MAX_EXPANSION, MAX_NESTING, FatalProblem, Problem
from larch_relax.assembler.report import Message, Report
from larch_relax.assembler.scanner import BACKSLASH, QUOTE, Scanner, is_digit, string_end
from larch_relax.assembler.sources import LINE_MARKER, NOWHERE, SourceFile, lines_of
from larch_relax.interrupts import allow_interrupt

_PREPROCESSOR_LINE: Final = r'#(include\s*["<]|(define|ifdef|ifndef)\s+\w|if\s)'
_INVISIBLE_SPACES: Final = "\xa0\u200b\u202f\ufeff"
_COST_OF_FRAME: Final = 8
_COST_OF_FILE: Final = 128


class Frame:
    """Lines to assemble. `index` is that of the next one."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.index = 0
        self.all_plain = False
        """Spares asking `is_plain` of each line."""
        self.call_site = NOWHERE
        """Within a macro, the location of the outermost call."""
        self.repeats = 1
        """How often the enclosing repeats, multiplied, will come back to this frame."""

    def refill(self) -> bool:
        return False

    def location(self) -> int:
        """Of the line that was taken last."""
        return NOWHERE


class FileFrame(Frame):
    def __init__(self, file: SourceFile) -> None:
        super().__init__([])
        self.file = file
        self.chunks = file.chunks()
        self.before = file.base

    def refill(self) -> bool:
        allow_interrupt()
        chunk = next(self.chunks, None)
        if chunk is None:
            return False
        self.before += len(self.lines)
        self.lines, self.index, self.all_plain = lines_of(chunk), 0, is_plain(chunk)
        self.file.lines_read = self.before - self.file.base + len(self.lines)
        return True

    def location(self) -> int:
        return self.before + self.index


class SplitLine(Frame):
    """The statements of a line that has several."""

    def __init__(self, statements: list[str], line_location: int) -> None:
        super().__init__(statements)
        self.line_location = line_location

    def location(self) -> int:
        return self.line_location


class Expansion(Frame):
    """The body of a macro, if it has a `name`, or of a repeat."""

    def __init__(self, name: str, lines: list[str], locations: list[int]) -> None:
        super().__init__(lines)
        self.name = name
        self.locations = locations
        self.called_at = NOWHERE
        self.open_conditions = 0

    def location(self) -> int:
        return self.locations[max(self.index, 1) - 1]


class Reader:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.frame = Frame([])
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
            self.charge(len(frame.lines))
            first = sources.unread(name).base + line
            following = [first + max(at - here - 1, 0) for at in frame.locations[frame.index :]]
            frame.locations = frame.locations[: frame.index] + following
            # Its lines now count as source of their own, not as part of the call.
            frame.call_site = NOWHERE

    def complain(self, problem: Problem, scanner: Scanner) -> None:
        column = problem.column if problem.column >= 0 else scanner.operand_start
        self.message("error", problem.message, scanner.text, column)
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
            if frame.index == len(frame.lines):
                if isinstance(frame, SplitLine):
                    self.pop()
                elif not isinstance(frame, FileFrame) or not frame.refill():
                    return None
                continue
            line = frame.lines[frame.index]
            frame.index += 1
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
            self.push(SplitLine(statements, location))
            self.frame.index = 1
        return statements[0]

    def _split(self, line: str) -> list[str]:
        statements: list[str] = []
        pieces: list[str] = []
        start: i64 = 0
        position: i64 = 0
        while position < len(line):
            code: i64 = ord(line[position])
            if code == QUOTE:
                position = _literal_end(line, position)
            elif code == ord("'"):
                position = _character_end(line, position)
            elif code == ord("#") or (code == ord("/") and line.startswith("//", position)):
                break
            elif code == ord(";"):
                statements.append("".join(pieces) + line[start:position])
                pieces.clear()
                start = position = position + 1
            elif code == ord("/") and line.startswith("/*", position):
                pieces.append(line[start:position] + " ")
                line, position = self._skip_comment(line, position + 2)
                start = position
            elif code > 127 and chr(code) in _INVISIBLE_SPACES:
                pieces.append(line[start:position] + " ")
                start = position = position + 1
            else:
                position += 1
        statements.append("".join(pieces) + line[start:position] if pieces else line[start:position])
        return statements

    def _skip_comment(self, line: str, position: int) -> tuple[str, int]:
        """Gives the line on which a block comment ends, and the position behind it."""
        frame, opened_at = self.frame, self.frame.location()
        end = line.find("*/", position)
        while end < 0:
            if frame.index == len(frame.lines) and not (isinstance(frame, FileFrame) and frame.refill()):
                self.report.error(opened_at, Problem("this comment has no closing */"))
                return "", 0
            line = frame.lines[frame.index]
            frame.index += 1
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


def is_plain(code: str) -> bool:
    """Whether text without a `#` is one statement with no comment, string or odd space."""
    return code.isascii() and not ('"' in code or ";" in code or "/" in code or "'" in code)


def directive_of(scanner: Scanner, statement: str) -> str:
    """The first word behind any labels, in lower case."""
    scanner.start(statement)
    word = scanner.word()
    while word and scanner.accept(ord(":")):
        word = scanner.word()
    return word.lower() if word.startswith(".") else ""


def _literal_end(line: str, position: int) -> int:
    """An open string is reported only if its statement is assembled."""
    try:
        return string_end(line, position)
    except Problem:
        return len(line)


def _character_end(line: str, position: int) -> int:
    """`'c`, `'\\c`, or either with a closing quote."""
    position += 3 if position + 1 < len(line) and ord(line[position + 1]) == BACKSLASH else 2
    return position + 1 if line.startswith("'", position) else min(position, len(line))
