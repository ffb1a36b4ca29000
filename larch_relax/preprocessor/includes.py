"""Finding headers, and the stack of files that are being read."""

import os
import re
from collections.abc import Callable
from typing import Final

from larch_relax.preprocessor.limits import CHARACTERS_PER_TOKEN, MAX_NESTING, Budget, FatalFault, Fault
from larch_relax.preprocessor.lines import Lines

HEADER_NAME: Final = re.compile(r'"[^"]+"|<[^>]+>')
_COST_OF_FILE: Final = 256
_COST_OF_LINE: Final = 4


class Conditional:
    """An `#if` whose `#endif` has yet to come."""

    def __init__(self, line: int, is_skipped: bool) -> None:
        self.line = line
        self.is_skipped = is_skipped
        """It stands in a group that is being skipped."""
        self.is_decided = is_skipped
        """No later group of it is taken."""
        self.has_else = False


class OpenFile:
    def __init__(self, path: str, lines: Lines, next_folder: int) -> None:
        self.path = path
        self.lines = lines
        self.next_folder = next_folder
        """Where in the search path `#include_next` starts."""
        self.index = 0
        """Of the next line."""
        self.conditionals: list[Conditional] = []
        self.is_skipping = False
        self.name = path
        self.renumbering = 0
        """`#line` changes these two."""

    def line(self) -> int:
        """The number of the line that was taken last."""
        return self.lines.numbers[self.index - 1] + self.renumbering if self.index else 1

    def following_line(self) -> int:
        return self.lines.last_numbers[self.index - 1] + 1 + self.renumbering if self.index else 1


class Includes:
    def __init__(self, folders: list[str], read: Callable[[str], str], budget: Budget) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._read = read
        self._budget = budget
        self._lines: dict[str, Lines] = {}
        self._only_once: set[str] = set()
        self.stack: list[OpenFile] = []

    def find(self, header: str, is_next: bool) -> tuple[str, int] | None:
        """`header` has its quotes or brackets. Gives the path, and the folder behind the one that has it."""
        if not HEADER_NAME.fullmatch(header):
            raise Fault('expected "FILE" or <FILE>')
        name, file = header[1:-1], self.stack[-1]
        is_next = is_next and len(self.stack) > 1
        beside = os.path.join(os.path.dirname(file.path), name)
        if (os.path.isabs(name) or (header.startswith('"') and not is_next)) and os.path.isfile(beside):
            return beside, 0
        for index in range(file.next_folder if is_next else 0, len(self._folders)):
            path = os.path.join(self._folders[index], name)
            if os.path.isfile(path):
                return path, index + 1
        return None

    def enter(self, header: str, is_next: bool) -> bool:
        """Tells whether there is a file to read, which there is not after its `#pragma once`."""
        found = self.find(header, is_next)
        if found is None:
            raise FatalFault(f"cannot find the header {header[:200]}; -I adds a folder to search")
        if len(self.stack) > MAX_NESTING:
            raise FatalFault(f"includes nest over {MAX_NESTING} deep; does a header include itself?")
        path, next_folder = found
        self._budget.charge(_COST_OF_FILE)
        if self._only_once and os.path.realpath(path) in self._only_once:
            return False
        lines = self._lines.get(path)
        if lines is None:
            lines = self._lines[path] = Lines(self._read(path))
        else:
            self._budget.charge(_COST_OF_LINE * len(lines.texts) + lines.size // CHARACTERS_PER_TOKEN)
        self.stack.append(OpenFile(path, lines, next_folder))
        return True

    def never_again(self) -> None:
        self._only_once.add(os.path.realpath(self.stack[-1].path))
