"""Errors and warnings, each shown with its line of source."""

from typing import Final

from larch_relax.assembler.problems import MAX_ERRORS, Problem, quoted
from larch_relax.assembler.sources import NOWHERE, Sources, is_rewritten, without_spaces
from larch_relax.errors import Diagnostic, LarchError, printable

MACRO_NOTE: Final = ": note: in the macro"
_SHOWN: Final = 160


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
        details = _excerpt(line, column, start)
        name, number = self.sources.origin(message.location)
        all_written = self.sources.file_at(message.location).as_written(name)
        if 0 < number <= len(all_written):
            written = all_written[number - 1]
            note = f"{name}:{number}: note: the preprocessor made this of it"
            column = _column_as_written(written, line, column)
            details = _excerpt(written, column) + ([note, *details] if is_rewritten(written, line) else [])
        details += [
            f"{self._place(at)}{MACRO_NOTE} {quoted(macro)}, called here" for macro, at in message.calls
        ]
        place = f"{self._place(message.location)}:{column + 1}"
        return Diagnostic(place, message.text, tuple(details), message.severity)

    def _place(self, location: int) -> str:
        name, line = self.sources.origin(location)
        return f"{name}:{line}"


def _column_as_written(written: str, expanded: str, column: int) -> int:
    """The same place if the two lines agree before it or behind it, and else where they start to differ."""
    columns = [index for index, character in enumerate(written) if not character.isspace()]
    text, before, behind = (
        without_spaces(written),
        without_spaces(expanded[:column]),
        without_spaces(expanded[column:]),
    )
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
