"""Putting the lines of the sources in order, each with its bytes."""

import os
import re
from bisect import bisect_left
from typing import Final

from larch_relax.assembler.dwarf.loc import LineFile
from larch_relax.assembler.listing.trace import Reading, Step
from larch_relax.assembler.model import Section
from larch_relax.assembler.options import Listing
from larch_relax.assembler.reader import directive_of
from larch_relax.assembler.scanner import Scanner
from larch_relax.assembler.sources import LINE_MARKER, SourceFile, is_rewritten, lines_of, lines_on_disk

_CONDITIONS: Final = (".if", ".else")
_PAGE_CONTROLS: Final = (".title", ".sbttl", ".psize", ".eject")
_LINES_BEFORE: Final = 10
"""Of a compiler's source, shown at most in front of a line that has code."""


class Row:
    """A line of source, or with `depth`, a statement that came out of one."""

    def __init__(self, number: int, text: str, depth: int = 0) -> None:
        self.number = number
        self.text = text
        self.depth = depth
        self.high_level_file = ""
        """Set on a line of a compiler's source."""
        self.controls: list[tuple[str, str]] = []
        """Directives about pages, with their operands."""
        self.section: Section | None = None
        self.address = 0
        self.data = bytearray()


class _Cursor:
    """How far a reading has been listed."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.lines = [line for chunk in reading.file.chunks() for line in lines_of(chunk)]
        self.listed = 0
        self.listed_as_written = 0
        """In the file that the preprocessor started from."""
        self.follows_condition = False


class Rows:
    def __init__(self, listing: Listing, line_files: dict[int, LineFile], included: list[str]) -> None:
        self.listing = listing
        self.line_files = line_files
        self.included = included
        self.rows: list[Row] = []
        self._cursors: list[_Cursor] = []
        self._scanner = Scanner()
        self._hidden = 0
        """By how many `.nolist` outnumbers `.list`."""
        self._in_debug_section = False
        self._high_level: dict[str, list[str]] = {}
        self._last_high_level: dict[str, int] = {}

    def make(self, steps: list[Step]) -> list[Row]:
        first = 0
        for index, step in enumerate(steps):
            following = steps[index + 1] if index + 1 < len(steps) else None
            if following is None or following.reading is not step.reading or following.line != step.line:
                self._list_line(steps[first : index + 1], following or step)
                first = index + 1
        self._close(0)
        return self.rows

    def _add(self, row: Row) -> None:
        if self._hidden <= 0 and not self._in_debug_section and "l" in self.listing.parts:
            self.rows.append(row)

    def _close(self, kept: int) -> None:
        while len(self._cursors) > kept:
            cursor = self._cursors.pop()
            self._catch_up(cursor, len(cursor.lines))
            file = cursor.reading.file
            self._catch_up_as_written(cursor, len(file.as_written(file.name)))

    def _cursor(self, reading: Reading) -> _Cursor:
        for index, cursor in enumerate(self._cursors):
            if cursor.reading is reading:
                self._close(index + 1)
                return cursor
        if not reading.is_included:
            self._close(0)
        self._cursors.append(_Cursor(reading))
        return self._cursors[-1]

    def _catch_up(self, cursor: _Cursor, last: int) -> None:
        """Lists the lines that were only read past: the body of a macro, a comment, a false condition."""
        is_omitted = cursor.follows_condition and "c" in self.listing.parts
        for line in range(max(cursor.listed + 1, last if is_omitted else 0), last + 1):
            row = self._row(cursor, line)
            if row is not None:
                self._add(row)

    def _row(self, cursor: _Cursor, line: int) -> Row | None:
        """The line as its author wrote it, or nothing if the preprocessor only added it."""
        file, text = cursor.reading.file, cursor.lines[line - 1]
        cursor.listed = line
        if file.original is None:
            return Row(line, text)
        if not text or re.match(LINE_MARKER, text):
            return None
        name, number = file.origin(line)
        self._catch_up_as_written(cursor, (number if name == file.name else _resumes_at(file, line)) - 1)
        if name == file.name:
            cursor.listed_as_written = number
        written = file.as_written(name)
        return Row(number, written[number - 1] if 0 < number <= len(written) else text)

    def _catch_up_as_written(self, cursor: _Cursor, last: int) -> None:
        """Lists the lines that the preprocessor took out, but not those of headers."""
        written = cursor.reading.file.as_written(cursor.reading.file.name)
        if "c" not in self.listing.parts:
            for index in range(cursor.listed_as_written, min(last, len(written))):
                self._add(Row(index + 1, written[index]))
        cursor.listed_as_written = max(cursor.listed_as_written, last)

    def _list_line(self, steps: list[Step], following: Step) -> None:
        line, parts = steps[0].line, self.listing.parts
        cursor = self._cursor(steps[0].reading)
        is_resumed = cursor.listed >= line
        self._catch_up(cursor, line - 1)
        row = self._row(cursor, line)
        if row is None:
            return
        if is_resumed:
            row = Row(row.number, "")
        self._in_debug_section = "d" in parts and following.part.section.name.startswith(".debug")
        statements = [step for step in steps if step.text.strip()]
        is_split = sum([step.depth == 0 for step in statements]) > 1
        # One line of a test suite can stand for dozens of instructions, which its text does not show.
        shows_statements = is_split and is_rewritten(row.text, cursor.lines[line - 1])
        rows = [row]
        for step in statements:
            directive = directive_of(self._scanner, step.text)
            operands = self._scanner.rest()
            if step.depth == 0:
                cursor.follows_condition = directive.startswith(_CONDITIONS)
            if (step.depth and "m" in parts) or (shows_statements and not step.depth):
                rows.append(Row(row.number, step.text.strip(), step.depth + shows_statements))
            if directive == ".loc":
                self._list_high_level(operands)
                if "d" in parts and len(statements) == 1:
                    return
            elif directive in _PAGE_CONTROLS:
                rows[-1].controls.append((directive, operands))
            elif directive in (".list", ".nolist"):
                self._hidden += 1 if directive == ".nolist" else -1
            if self._hidden <= 0:
                self._add_bytes(rows, step, bool(directive))
        for row in rows:
            if row.text or row.data or not is_resumed:
                self._add(row)

    def _add_bytes(self, rows: list[Row], step: Step, is_directive: bool) -> None:
        part, listing, row = step.part, self.listing, rows[-1]
        section = part.section
        start, end = part.address(step.start), part.address(step.end)
        if start == end or not section.name:
            return
        if is_directive:
            words = listing.first_words + listing.continued_lines * listing.further_words
            end = min(end, start + 4 * words)
        if row.section is not None and (row.section is not section or row.address + len(row.data) != start):
            row = Row(row.number, "")
            rows.append(row)
        if row.section is None:
            row.section, row.address = section, start
        row.data += section.contents[start:end].ljust(end - start, b"\0")

    def _list_high_level(self, operands: str) -> None:
        found = re.match(r"([0-9]{1,9})\s+([0-9]{1,9})", operands)
        file = self.line_files.get(int(found[1])) if found else None
        if found is None or file is None or "h" not in self.listing.parts or self._hidden > 0:
            return
        path, number = os.path.join(file.folder, file.name), int(found[2])
        if path not in self._high_level:
            self._high_level[path] = lines_on_disk(path)
            self.included += [path] if self._high_level[path] else []
        lines, last = self._high_level[path], self._last_high_level.get(path, 0)
        self._last_high_level[path] = number
        first = number if number < last else max(last + 1, number - _LINES_BEFORE)
        for shown in range(max(first, 1), min(number, len(lines)) + 1):
            self.rows.append(Row(shown, lines[shown - 1]))
            self.rows[-1].high_level_file = file.name


def _resumes_at(file: SourceFile, line: int) -> int:
    """For a line from a header: the line of the source that follows the `#include`."""
    for index in range(bisect_left(file.marker_lines, line), len(file.markers)):
        name, number = file.markers[index]
        if name == file.name:
            return number
    return 0
