"""The files that an assembly reads.

A *location* is one integer, since every fixup holds one: the file's index, then the line's number.
"""

import codecs
import io
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import BinaryIO, Final

from larch_relax.assembler.encoding import decode
from larch_relax.assembler.options import Options
from larch_relax.assembler.problems import FatalProblem, quoted
from larch_relax.elf.constants import MAGIC
from larch_relax.errors import LarchError, error
from larch_relax.files import open_input

LINE_BITS: Final = 36
NOWHERE: Final = 0
_CHUNK: Final = 1 << 16
_MAX_LINE: Final = 1 << 28
LINE_MARKER: Final = r'#\s*(?:line\s+)?([0-9]{1,10})\s+"((?:[^"\\]|\\.)*)"'
_RENUMBERS: Final = r'(?m)^[ \t]*(#[ \t]*(line\s|[0-9]+\s+")|\.line(file)?\s)'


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

    def lines(self) -> list[str]:
        return lines_of("".join(self.chunks()).replace("\r\n", "\n").replace("\r", "\n"))

    def as_written(self, name: str) -> list[str]:
        """The lines of a file that a marker names, if the preprocessor read it for this text."""
        if self.original is None:
            return []
        if name not in self._written:
            lines = self.original.lines() if name == self.name else lines_on_disk(name)
            # Behind a #line, a marker's number is not that of any line in the file.
            is_renumbered = re.search(_RENUMBERS, "\n".join(lines))
            self._written[name] = [] if is_renumbered else lines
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


def lines_on_disk(path: str) -> list[str]:
    """For showing a file that a source names. One that is missing, or is no text, has no lines."""
    try:
        return SourceFile(path).lines() if os.path.isfile(path) else []
    except LarchError:
        return []


def without_spaces(line: str) -> str:
    return "".join(line.split())


def is_rewritten(written: str, preprocessed: str) -> bool:
    """Whether the preprocessor did more to a line than take out spaces and a comment at either end."""
    return without_spaces(preprocessed) not in without_spaces(written)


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
