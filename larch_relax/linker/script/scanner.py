"""Tokens on demand: what counts as a token in a script depends on where it stands."""

import codecs
import re
from collections.abc import Iterator
from typing import Self

from larch_relax.errors import LarchError, error

MAX_NESTING = 64
_BLANKS = re.compile(rb"(?:\s+|/\*.*?\*/|#[^\r\n]*)*+", re.DOTALL)
_STARTS_OF_BLANKS = frozenset(bytes([letter]) for letter in b" \t\n\r\f\v/#")
WORD = re.compile(rb'"[^"]*"|[^\s(){};,:="]+')
GLOB = re.compile(rb'"[^"]*"|[^\s(){};,"]+')
"""A file name or pattern: unlike a word, it may hold a colon."""


class Scanner:
    def __init__(
        self, name: str, text: bytes, depth: int = 0, wraps: dict[bytes, bytes] | None = None
    ) -> None:
        """`wraps` is what --wrap makes of the symbols that expressions read."""
        if b"\0" in text:
            raise error(name, "a script must be plain text, but this is UTF-16 or binary")
        self.name = name
        # A script that was pasted from a web page has no-break spaces.
        self.text = text.removeprefix(codecs.BOM_UTF8).replace("\N{NO-BREAK SPACE}".encode(), b" ")
        self.depth, self.wraps = depth, wraps or {}
        self._counted_to, self._line = 0, 1
        self._word: str | None = None
        """The next one, once it has been looked at: most are held against several keywords."""
        self.advance_to(0)

    def advance_to(self, position: int) -> None:
        self._word = None
        self.position = position
        if self.text[position : position + 1] in _STARTS_OF_BLANKS:
            blanks = _BLANKS.match(self.text, position)
            self.position = blanks.end() if blanks else position
            if self.text.startswith(b"/*", self.position):
                raise self.error("this comment is never closed")

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    @property
    def place(self) -> str:
        self._line += self.text.count(b"\n", self._counted_to, self.position)
        self._counted_to = self.position
        return f"{self.name}:{self._line}"

    def error(self, message: str) -> LarchError:
        start = self.text.rfind(b"\n", 0, self.position) + 1
        before = self.text[start : self.position].decode(errors="replace").expandtabs()[-100:]
        after = self.text[self.position : self.position + 100].partition(b"\n")[0].decode(errors="replace")
        place = f"{self.place}:{self.position - start + 1}"
        return error(place, message, (before + after).expandtabs().rstrip(), " " * len(before) + "^")

    def sees(self, punctuation: bytes) -> bool:
        return self.text.startswith(punctuation, self.position)

    def accept(self, punctuation: bytes) -> bool:
        found = self.text.startswith(punctuation, self.position)
        if found:
            self.advance_to(self.position + len(punctuation))
        return found

    def expect(self, punctuation: bytes) -> None:
        if not self.accept(punctuation):
            raise self.expected(f"`{punctuation.decode()}`")

    def expected(self, what: str) -> LarchError:
        return self.error(f"expected {what}" + (", but the script ends" if self.at_end else ""))

    def peek(self, token: re.Pattern[bytes] = WORD) -> bytes:
        match = token.match(self.text, self.position)
        return match[0] if match else b""

    def take(self, what: str, token: re.Pattern[bytes] = WORD) -> bytes:
        """The next token, without its quotes."""
        text = self.peek(token)
        if not text:
            raise self.expected(what)
        self.advance_to(self.position + len(text))
        return text.strip(b'"')

    def accept_word(self, *words: str) -> str:
        """The one that came, or an empty string."""
        if (word := self._word) is None:
            word = self._word = self.peek().decode("latin-1")
        return word if word in words and self.accept(word.encode()) else ""

    def until(self, closer: bytes, separator: bytes = b",") -> Iterator[None]:
        """Yields once for each item of a list whose separators are optional."""
        while not self.accept(closer):
            if self.at_end:
                raise self.expected(f"`{closer.decode()}`")
            if not self.accept(separator):
                yield

    def argument(self, what: str, token: re.Pattern[bytes] = GLOB) -> bytes:
        self.expect(b"(")
        text = self.take(what, token)
        self.expect(b")")
        return text

    def arguments(self, what: str) -> list[bytes]:
        self.expect(b"(")
        return [self.take(what, GLOB) for _ in self.until(b")")]

    def nested(self) -> Self:
        """For `with`."""
        if self.depth >= MAX_NESTING:
            raise self.error(f"this nests deeper than {MAX_NESTING} levels")
        return self

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
