"""Logical lines: backslashes join lines, and comments become spaces."""

import re
from bisect import bisect_right
from typing import Final

from larch_relax.preprocessor.tokens import LITERAL, SPACES

_LITERAL_OR_COMMENT: Final = re.compile(rf"{LITERAL}|//|/\*")


class Lines:
    """The lines of a file that hold anything, each with the number of the line that its first token is on."""

    def __init__(self, text: str) -> None:
        self.texts: list[str] = []
        self.numbers: list[int] = []
        self.last_numbers: list[int] = []
        self.open_comment = 0
        """The line of a comment that the file ends in."""
        self.doubtful_joints: list[int] = []
        """Lines whose last backslash may be half of a character in GBK, Big5 or Shift JIS."""
        self.size = len(text)
        self._physical = (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split(
            "\n"
        )
        self._taken = 0
        self._first = 0
        self._joints: list[int] = []
        """The line that the present text starts on, and the positions at which further ones start."""
        while self._taken < len(self._physical):
            line = self._joined(True)
            line = (self._without_comments(line) if "/" in line else line).rstrip(SPACES)
            if line:
                self.texts.append(line)
                indent = len(line) - len(line.lstrip(SPACES)) if self._joints else 0
                self.numbers.append(self._first + bisect_right(self._joints, indent))
                self.last_numbers.append(self._taken)
        self._physical = []

    def _joined(self, is_start: bool) -> str:
        """As in GCC, spaces may follow the backslash."""
        pieces: list[str] = []
        if is_start:
            self._first, self._joints = self._taken + 1, []
        while self._taken < len(self._physical):
            line = self._physical[self._taken]
            self._taken += 1
            trimmed = line.rstrip(SPACES)
            if not trimmed.endswith("\\"):
                return "".join(pieces) + line if pieces else line
            pieces.append(trimmed[:-1])
            if len(trimmed) > 1 and 0xDC80 <= ord(trimmed[-2]) <= 0xDCFF:
                self.doubtful_joints.append(self._taken)
            if is_start:
                self._joints.append((self._joints[-1] if self._joints else 0) + len(pieces[-1]))
        return "".join(pieces)

    def _without_comments(self, line: str) -> str:
        pieces: list[str] = []
        start = position = 0
        is_blank = True
        while True:
            found = _LITERAL_OR_COMMENT.search(line, position)
            if found is None:
                return "".join(pieces) + line[start:]
            position = found.end()
            if not found[0].startswith("/"):
                continue
            pieces.append(line[start : found.start()])
            if found[0] == "//":
                return "".join(pieces)
            is_blank = is_blank and not pieces[-1].strip(SPACES)
            start, end, opened_at = found.start(), line.find("*/", position), self._taken
            while end < 0:
                if self._taken == len(self._physical):
                    self.open_comment = opened_at
                    return "".join(pieces)
                if is_blank:
                    pieces.clear()
                start, line = 0, self._joined(is_blank)
                end = line.find("*/")
            pieces.append(" " * (end + 2 - start))
            start = position = end + 2
