"""Tokens on demand: what counts as a token in a script depends on where it stands."""

import codecs
import re
from collections.abc import Iterator
from typing import Final

from larch_relax.errors import LarchError, error

MAX_NESTING: Final = 64
_BLANKS: Final = re.compile(rb"(?:\s+|/\*.*?\*/|#[^\r\n]*)*+", re.DOTALL)
_STARTS_OF_BLANKS: Final = frozenset(bytes([letter]) for letter in b" \t\n\r\f\v/#")
_COMMON_BLANKS: Final = frozenset((b" ", b"\n"))
WORD: Final = re.compile(rb'"[^"]*"|[^\s(){};,:="]+')
GLOB: Final = re.compile(rb'"[^"]*"|[^\s(){};,"]+')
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
        self._counted_to, self._line, self._place = 0, 1, f"{name}:1"
        self.position = 0
        self.next = b""
        """The first byte of the next token, which rules out most of what could follow. Empty at the end."""
        self._word: str | None = None
        self.advance_to(0)

    def advance_to(self, position: int) -> None:
        text = self.text
        following = text[position : position + 1]
        if following in _COMMON_BLANKS:
            position += 1
            following = text[position : position + 1]
        self.position, self.next, self._word = position, following, None
        if following in _STARTS_OF_BLANKS and (blanks := _BLANKS.match(text, position)):
            self.position = position = blanks.end()
            self.next = text[position : position + 1]
            if self.next == b"/" and self.sees(b"/*"):
                raise self.error("this comment is never closed")

    def skip(self, token: bytes) -> None:
        """One that has been seen to come next."""
        self.advance_to(self.position + len(token))

    @property
    def at_end(self) -> bool:
        return not self.next

    @property
    def place(self) -> str:
        if lines := self.text.count(b"\n", self._counted_to, self.position):
            self._line += lines
            self._place = f"{self.name}:{self._line}"
        self._counted_to = self.position
        return self._place

    def word(self) -> str:
        """The next one, which stays where it is. Most are held against several keywords."""
        if (word := self._word) is None:
            word = self._word = self.peek().decode("latin-1")
        return word

    def error(self, message: str) -> LarchError:
        start = self.text.rfind(b"\n", 0, self.position) + 1
        before = self.text[start : self.position].decode(errors="replace").expandtabs()[-100:]
        after = self.text[self.position : self.position + 100].partition(b"\n")[0].decode(errors="replace")
        place = f"{self.place}:{self.position - start + 1}"
        return error(place, message, (before + after).expandtabs().rstrip(), " " * len(before) + "^")

    def sees(self, punctuation: bytes) -> bool:
        return self.text.startswith(punctuation, self.position)

    def accept(self, letter: bytes) -> bool:
        """Punctuation of one byte."""
        if self.next != letter:
            return False
        self.advance_to(self.position + 1)
        return True

    def expect(self, letter: bytes) -> None:
        if self.next != letter:
            raise self.expected(f"`{letter.decode()}`")
        self.advance_to(self.position + 1)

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
        if (word := self.word()) not in words:
            return ""
        self.advance_to(self.position + len(word))
        return word

    def until(self, closer: bytes, separator: bytes = b",") -> Iterator[None]:
        """Yields once for each item of a list whose separators are optional."""
        while not self.accept(closer):
            if not self.next:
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

    def enter(self) -> None:
        """One level deeper, until `leave`. After an error, a scanner is not used again."""
        if self.depth >= MAX_NESTING:
            raise self.error(f"this nests deeper than {MAX_NESTING} levels")
        self.depth += 1

    def leave(self) -> None:
        self.depth -= 1
