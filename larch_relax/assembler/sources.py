"""The files that an assembly reads, and the messages about places in them.

A *location* is one integer, since every fixup holds one: the file's index, then the line's number.
"""

import codecs
import io
import os
from bisect import bisect_left
from collections.abc import Iterator
from typing import BinaryIO, Final

from larch_relax.assembler.encoding import decode
from larch_relax.assembler.options import Options
from larch_relax.assembler.problems import MAX_ERRORS, FatalProblem, Problem, quoted
from larch_relax.elf.constants import MAGIC
from larch_relax.errors import Diagnostic, LarchError, error, printable
from larch_relax.files import open_input

LINE_BITS: Final = 36
NOWHERE: Final = 0
_CHUNK: Final = 1 << 16
_MAX_LINE: Final = 1 << 28
_SHOWN: Final = 160


def lines_of(chunk: str) -> list[str]:
    lines = chunk.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


class SourceFile:
    """Read from the disk a piece at a time, unless `data` holds it."""

    def __init__(self, name: str, data: bytes | None = None, original: "SourceFile | None" = None) -> None:
        self.name = name
        self.data = data
        self.original = original
        """What the preprocessor made this text from."""
        self._written: dict[str, list[str]] = {}
        self.base = NOWHERE
        self.lines_read = 0
        self.marker_lines: list[int] = []
        self.markers: list[tuple[str, int]] = []
        """The file and line that the preprocessor says the line behind each marker came from."""

    def _open(self) -> BinaryIO:
        return open_input(self.name) if self.data is None else io.BytesIO(self.data)

    def chunks(self) -> Iterator[str]:
        """Whole lines."""
        try:
            with self._open() as file:
                data = self._as_text(self._read(file))
                while data:
                    yield decode(data)
                    data = self._read(file)
        except OSError as cause:
            raise error(self.name, f"cannot read: {cause.strerror}") from None

    def _read(self, file: BinaryIO) -> bytes:
        data = file.read(_CHUNK)
        rest = file.readline(_MAX_LINE) if len(data) == _CHUNK else b""
        if len(rest) == _MAX_LINE:
            raise error(self.name, f"a line is longer than the limit of {_MAX_LINE} bytes")
        return data + rest

    def _as_text(self, start: bytes) -> bytes:
        if start.startswith((MAGIC, b"!<arch>\n", b"!<thin>\n")):
            raise error(self.name, "this is an object file or a library, not assembly source")
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or start[:8].count(0) in (4, 6):
            raise error(self.name, "the file is UTF-16 or UTF-32; save it as UTF-8")
        if b"\0" in start[:256].partition(b"\n")[0].partition(b"#")[0]:
            raise error(self.name, "this is a binary file, not assembly source")
        start = start.removeprefix(codecs.BOM_UTF8)
        return start if b"\n" in start else start.replace(b"\r", b"\n")

    def add_marker(self, line: int, name: str, next_line: int) -> None:
        if not self.marker_lines or line > self.marker_lines[-1]:
            self.marker_lines.append(line)
            self.markers.append((name, next_line))

    def origin(self, line: int) -> tuple[str, int]:
        count = bisect_left(self.marker_lines, line)
        if not count or not self.markers[count - 1][0]:
            return self.name, line
        name, first = self.markers[count - 1]
        return name, first + line - self.marker_lines[count - 1] - 1

    def as_written(self, name: str) -> list[str]:
        """The lines of a file that a marker names, if the preprocessor read it for this text."""
        if self.original is None:
            return []
        if name not in self._written:
            file = (
                self.original
                if name == self.name
                else SourceFile(name, None if os.path.isfile(name) else b"")
            )
            self._written[name] = lines_of("".join(file.chunks()).replace("\r\n", "\n").replace("\r", "\n"))
        return self._written[name]

    def texts(self, wanted: set[int]) -> dict[int, str]:
        """Finds lines by their locations, in one more pass over the file."""
        found: dict[int, str] = {}
        first = self.base + 1
        for chunk in self.chunks():
            lines = lines_of(chunk)
            found.update({at: lines[at - first] for at in wanted if first <= at < first + len(lines)})
            first += len(lines)
        return found


class Sources:
    def __init__(self, options: Options, included_paths: list[str]) -> None:
        self.include_dirs = [os.fspath(folder) for folder in options.include_dirs]
        self.files: list[SourceFile] = []
        self.included_paths = included_paths
        self._unread: dict[str, SourceFile] = {}
        self.included: dict[str, SourceFile] = {}

    def add(self, file: SourceFile) -> SourceFile:
        self.files.append(file)
        file.base = len(self.files) << LINE_BITS
        return file

    def unread(self, name: str) -> SourceFile:
        """A file that lines are only said to come from."""
        if name not in self._unread:
            self._unread[name] = self.add(SourceFile(name, b""))
        return self._unread[name]

    def find(self, name: str, location: int) -> SourceFile:
        """Looks in the working folder, the -I folders, and then beside the file at `location`."""
        for folder in ["", *self.include_dirs, os.path.dirname(self.origin(location)[0])]:
            path = os.path.join(folder, name)
            if os.path.isfile(path):
                if path not in self.included:
                    self.included[path] = self.add(SourceFile(path))
                    self.included_paths.append(path)
                return self.included[path]
        raise FatalProblem(f"cannot find a file named {quoted(name)}; -I adds a folder to search")

    def file_at(self, location: int) -> SourceFile:
        return self.files[(location >> LINE_BITS) - 1]

    def origin(self, location: int) -> tuple[str, int]:
        file = self.file_at(location)
        return file.origin(location - file.base)


class Message:
    def __init__(self, severity: str, text: str, location: int) -> None:
        self.severity = severity
        self.text = text
        self.location = location
        self.statement = ""
        self.column = -1
        self.calls: list[tuple[str, int]] = []
        """The macros that were running, innermost first, each with the place of its call."""


class Report:
    """Collects errors and warnings, and fetches the source lines that they show only at the end."""

    def __init__(self, sources: Sources, fatal_warnings: bool) -> None:
        self.sources = sources
        self.fatal_warnings = fatal_warnings
        self.messages: list[Message] = []
        self.errors = 0
        self._seen: set[tuple[str, int]] = set()

    def add(self, message: Message) -> None:
        if message.severity == "warning":
            if (message.text, message.location) in self._seen or len(self._seen) == MAX_ERRORS:
                return
            self._seen.add((message.text, message.location))
            if self.fatal_warnings:
                message.severity = "error"
        self.messages.append(message)
        self.errors += message.severity == "error"
        if self.errors == MAX_ERRORS:
            self.messages.append(Message("error", f"stopping after {MAX_ERRORS} errors", NOWHERE))
            self.stop_on_errors()

    def error(self, location: int, problem: Problem) -> None:
        self.add(Message("error", problem.message, location))

    def warn(self, location: int, text: str) -> None:
        self.add(Message("warning", text, location))

    def stop_on_errors(self) -> None:
        if self.errors:
            raise LarchError([found for found in self.diagnostics() if found.severity != "print"])

    def diagnostics(self) -> list[Diagnostic]:
        wanted = {message.location for message in self.messages if message.severity != "print"} - {NOWHERE}
        lines: dict[int, str] = {}
        for file in {self.sources.file_at(location) for location in wanted}:
            lines.update(file.texts(wanted))
        return [self._render(message, lines.get(message.location, "")) for message in self.messages]

    def _render(self, message: Message, line: str) -> Diagnostic:
        if message.location == NOWHERE:
            return Diagnostic(self.sources.files[0].name, message.text, (), message.severity)
        start = line.find(message.statement)
        if start < 0:
            line, start = message.statement, 0
        column = start + message.column if message.column >= 0 else len(line) - len(line.lstrip())
        details = _excerpt(line, column)
        name, number = self.sources.origin(message.location)
        for written in self.sources.file_at(message.location).as_written(name)[number - 1 : number]:
            expansion = _excerpt(line, column, start) if _squeezed(line) not in _squeezed(written) else []
            column = _column_as_written(written, line, column)
            details = _excerpt(written, column)
            details += (
                [f"{name}:{number}: note: the preprocessor made this of it", *expansion] if expansion else []
            )
        details += [
            f"{self._place(at)}: note: in the macro {quoted(name)}, called here" for name, at in message.calls
        ]
        place = f"{self._place(message.location)}:{column + 1}"
        return Diagnostic(place, message.text, tuple(details), message.severity)

    def _place(self, location: int) -> str:
        name, line = self.sources.origin(location)
        return f"{name}:{line}"


def _squeezed(line: str) -> str:
    return "".join(line.split())


def _column_as_written(written: str, expanded: str, column: int) -> int:
    """The same place if the two lines agree before it or behind it, and else where they start to differ."""
    columns = [index for index, character in enumerate(written) if not character.isspace()]
    text, before, behind = _squeezed(written), _squeezed(expanded[:column]), _squeezed(expanded[column:])
    count = next((at for at, character in enumerate(before) if text[at : at + 1] != character), len(before))
    if before + behind in text:
        count = text.index(before + behind) + len(before)
    elif count < len(before) and behind and text.count(behind) == 1:
        count = text.index(behind)
    return columns[count] if count < len(columns) else len(written.rstrip())


def _excerpt(line: str, column: int, statement: int = 0) -> list[str]:
    """The line, or the part of a long one around the column, and a caret."""
    start = max(statement, column - _SHOWN // 2) if len(line) > _SHOWN else 0
    before = printable(line[start:column].expandtabs())
    return [line[start : start + _SHOWN].rstrip().expandtabs(), " " * len(before) + "^"]
