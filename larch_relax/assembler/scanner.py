"""Reading the tokens of one statement, whose comments are already gone."""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from larch_relax.assembler.encoding import decode, encode
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.text import ALL_CODES, NOT_ASCII, Span, codes_of

END: Final = 0
SPACE: Final = ord(" ")
QUOTE: Final = ord('"')
BACKSLASH: Final = ord("\\")
COMMA: Final = ord(",")
DIGIT_0: Final = ord("0")
DIGIT_9: Final = ord("9")

_IN_NAME: Final = bytes(code == NOT_ASCII or chr(code).isalnum() or chr(code) in "._$" for code in ALL_CODES)
_IS_SPACE: Final = bytes(code <= SPACE and chr(code) != "\n" for code in ALL_CODES)
_DIGITS: Final = bytes(
    int(chr(code), 16) if chr(code) in "0123456789abcdefABCDEF" else 16 for code in ALL_CODES
)
"""16 for what is not one."""
_ESCAPES: Final = {"b": 8, "f": 12, "n": 10, "r": 13, "t": 9, "v": 11}


def in_name(code: i64) -> bool:
    return code > 127 or _IN_NAME[code] != 0


def is_digit(code: i64) -> bool:
    return DIGIT_0 <= code <= DIGIT_9


def name_end(codes: bytes, position: i64) -> i64:
    while _IN_NAME[codes[position]]:
        position += 1
    return position


def string_end(text: str, position: i64, end: i64) -> i64:
    """The position behind the string that opens at `position`, in a statement that stops at `end`."""
    start = position
    position += 1
    while position < end:
        code: i64 = ord(text[position])
        if code == QUOTE:
            return position + 1
        position += 2 if code == BACKSLASH else 1
    raise Problem("the string has no closing quote", start)


def character_end(codes: bytes, position: i64, end: i64) -> i64:
    """The position behind `'c`, `'\\c`, or either with a closing quote."""
    position += 3 if codes[position + 1] == BACKSLASH else 2
    if position >= end:
        return end
    return position + 1 if codes[position] == ord("'") else position


def read_escape(text: str, position: i64) -> tuple[i64, i64]:
    """The byte that the text behind a backslash stands for, and where that text ends."""
    letter: i64 = ord(text[position])
    is_hex = letter | 0x20 == ord("x")
    if not is_hex and not is_digit(letter):
        return _ESCAPES.get(text[position], letter) & 0xFF, position + 1
    position += is_hex
    end = len(text) if is_hex else min(position + 3, len(text))
    value: i64 = 0
    while position < end:
        digit: i64 = _DIGITS[min(ord(text[position]), NOT_ASCII)]
        if digit >= (16 if is_hex else 10):
            break
        value = (value * (16 if is_hex else 8) + digit) & 0xFF
        position += 1
    return value, position


class Scanner:
    """Always stands on the first character of a token: `char`, or END.

    The statement is `text[first:end]`, and positions count from the start of `text`. The code at `end` is a
    newline's or a `#`, which stops any scan.
    """

    def __init__(self) -> None:
        self._span = Span("")
        self.text = ""
        self.codes = self._span.codes
        self.first: i64 = 0
        self.end: i64 = 0
        self.position: i64 = 0
        self.char: i64 = END
        self.operand_start: i64 = 0
        """Where a message points, unless it names a column."""

    def start(self, statement: str) -> None:
        self.start_within(statement, codes_of(statement), 0, len(statement))

    def start_within(self, text: str, codes: bytes, first: i64, end: i64) -> None:
        if codes is not self.codes:
            self.text = self._span.text = text
            self.codes = self._span.codes = codes
        self.first, self.end = first, end
        self.move_to(first)
        self.operand_start = self.position

    def statement(self) -> str:
        return self.text[self.first : self.end]

    def remainder(self) -> str:
        return self.text[self.position : self.end]

    def move_to(self, position: i64) -> None:
        codes = self.codes
        while _IS_SPACE[codes[position]]:
            position += 1
        self.position = position
        self.char = codes[position] if position < self.end else END

    def following(self) -> i64:
        """The code right behind `char`."""
        return self.codes[self.position + 1] if self.position + 1 < self.end else END

    def accept(self, code: i64) -> bool:
        if self.char != code:
            return False
        self.move_to(self.position + 1)
        return True

    def expect(self, code: i64) -> None:
        if self.char != code:
            raise self.expected(f"'{chr(code)}'")
        self.move_to(self.position + 1)

    def comma(self) -> None:
        self.expect(COMMA)

    def more(self) -> bool:
        """Passes a comma, and tells whether there was one."""
        return self.accept(COMMA)

    def finish(self) -> None:
        if self.char != END:
            raise self.expected("the end of the statement")

    def expected(self, what: str) -> Problem:
        found = self.remainder().strip()
        return Problem(f"expected {what}, found {quoted(found) if found else 'nothing'}", self.position)

    def word(self) -> str:
        """A run of letters, digits and `._$`, which may be empty."""
        start = self.operand_start = self.position
        end = name_end(self.codes, start)
        self.move_to(end)
        return self.text[start:end]

    def word_span(self) -> Span:
        """As `word`. The span holds until the next one is asked for."""
        span = self._span
        start = span.start = self.operand_start = self.position
        end = span.end = name_end(self.codes, start)
        self.move_to(end)
        return span

    def small_number(self) -> i64:
        """Passes a decimal or hexadecimal number of up to 15 digits. Gives -1 for any other word."""
        codes, start = self.codes, self.position
        base: i64 = 10
        if self.char == DIGIT_0 and _IN_NAME[codes[start + 1]]:
            if codes[start + 1] | 0x20 != ord("x"):
                return -1
            base, start = 16, start + 2
        value: i64 = 0
        position = start
        while True:
            digit: i64 = _DIGITS[codes[position]]
            if digit >= base or position - start == 15:
                break
            value = value * base + digit
            position += 1
        if position == start or _IN_NAME[codes[position]]:
            return -1
        self.move_to(position)
        return value

    def name(self) -> str:
        return self.name_span().string()

    def name_span(self, what: str = "a name") -> Span:
        if _IN_NAME[self.char]:
            return self.word_span()
        if self.char != QUOTE:
            raise self.expected(what)
        return Span(self.quoted_name())

    def quoted_name(self) -> str:
        name = decode(self.string())
        # As strings are, adjacent names are joined.
        while self.char == QUOTE and ord(self.text[self.position - 1]) == QUOTE:
            name += decode(self.string())
        if not name or "\0" in name:
            raise Problem("a name cannot be empty or hold a NUL byte")
        return name

    def until(self, stops: str) -> str:
        start = end = self.operand_start = self.position
        while end < self.end and self.text[end] not in stops:
            end += 1
        self.move_to(end)
        return self.text[start:end].strip()

    def rest(self) -> str:
        text = self.remainder().rstrip()
        self.move_to(self.end)
        return text

    def string(self) -> bytes:
        if self.char != QUOTE:
            raise self.expected("a string in double quotes")
        self.operand_start = self.position
        text, position = self.text, self.position + 1
        end = string_end(text, self.position, self.end) - 1
        self.move_to(end + 1)
        out = BytesWriter()
        while position < end:
            escape: i64 = text.find("\\", position, end)
            if escape != position:
                out.write(encode(text[position : end if escape < 0 else escape]))
            if escape < 0:
                break
            position = escape + 1
            if ord(text[position]) < 128:
                code, position = read_escape(text, position)
                out.append(code)
        return out.getvalue()
