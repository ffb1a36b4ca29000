"""Reading the tokens of one statement, whose comments are already gone."""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from larch_relax.assembler.encoding import decode, encode
from larch_relax.assembler.problems import Problem, quoted

END: Final = 0
SPACE: Final = ord(" ")
QUOTE: Final = ord('"')
BACKSLASH: Final = ord("\\")
COMMA: Final = ord(",")

_IN_NAME: Final = bytes(chr(code).isalnum() or chr(code) in "._$" for code in range(128))
_ESCAPES: Final = {"b": 8, "f": 12, "n": 10, "r": 13, "t": 9, "v": 11}


def in_name(code: i64) -> bool:
    return code > 127 or _IN_NAME[code] != 0


def is_digit(code: i64) -> bool:
    return ord("0") <= code <= ord("9")


def name_end(text: str, position: i64) -> i64:
    length: i64 = len(text)
    while position < length:
        code: i64 = ord(text[position])
        if code <= 127 and not _IN_NAME[code]:
            break
        position += 1
    return position


def string_end(text: str, position: i64) -> i64:
    """The position behind the string that opens at `position`."""
    start, length = position, len(text)
    position += 1
    while position < length:
        code: i64 = ord(text[position])
        if code == QUOTE:
            return position + 1
        position += 2 if code == BACKSLASH else 1
    raise Problem("the string has no closing quote", start)


def read_escape(text: str, position: i64) -> tuple[i64, i64]:
    """The byte that the text behind a backslash stands for, and where that text ends."""
    letter = text[position]
    is_hex = letter in "xX"
    if not is_hex and not is_digit(ord(letter)):
        return _ESCAPES.get(letter, ord(letter)) & 0xFF, position + 1
    position += is_hex
    end = len(text) if is_hex else min(position + 3, len(text))
    value: i64 = 0
    while position < end:
        digit = _hex_digit(ord(text[position]))
        if digit >= (16 if is_hex else 10):
            break
        value = (value * (16 if is_hex else 8) + digit) & 0xFF
        position += 1
    return value, position


def _hex_digit(code: i64) -> i64:
    """Gives 16 for what is not one."""
    if is_digit(code):
        return code - ord("0")
    return (code | 0x20) - ord("a") + 10 if ord("a") <= code | 0x20 <= ord("f") else 16


class Scanner:
    """Always stands on the first character of a token: `char`, or END."""

    def __init__(self) -> None:
        self.text = ""
        self.position: i64 = 0
        self.char: i64 = END
        self.operand_start: i64 = 0
        """Where a message points, unless it names a column."""

    def start(self, text: str) -> None:
        self.text = text
        self.move_to(0)
        self.operand_start = self.position

    def move_to(self, position: i64) -> None:
        text = self.text
        length: i64 = len(text)
        while position < length:
            code: i64 = ord(text[position])
            if code > SPACE:
                self.position, self.char = position, code
                return
            position += 1
        self.position, self.char = length, END

    def following(self) -> i64:
        """The character right behind `char`."""
        return ord(self.text[self.position + 1]) if self.position + 1 < len(self.text) else END

    def accept(self, code: i64) -> bool:
        if self.char != code:
            return False
        self.move_to(self.position + 1)
        return True

    def expect(self, code: i64) -> None:
        if not self.accept(code):
            raise self.expected(f"'{chr(code)}'")

    def comma(self) -> None:
        self.expect(COMMA)

    def more(self) -> bool:
        """Passes a comma, and tells whether there was one."""
        return self.accept(COMMA)

    def finish(self) -> None:
        if self.char != END:
            raise self.expected("the end of the statement")

    def expected(self, what: str) -> Problem:
        found = self.text[self.position :].strip()
        return Problem(f"expected {what}, found {quoted(found) if found else 'nothing'}", self.position)

    def word(self) -> str:
        """A run of letters, digits and `._$`, which may be empty."""
        start = self.operand_start = self.position
        end = name_end(self.text, start)
        self.move_to(end)
        return self.text[start:end]

    def small_number(self) -> i64:
        """Passes a decimal or hexadecimal number of up to 15 digits. Gives -1 for any other word."""
        text, position = self.text, self.position
        base: i64 = 10
        if self.char == ord("0") and self.following() | 0x20 == ord("x"):
            base, position = 16, position + 2
        end = name_end(text, position)
        if not 0 < end - position < 16 or (base == 10 and self.char == ord("0") and end - position > 1):
            return -1
        value: i64 = 0
        while position < end:
            digit = _hex_digit(ord(text[position]))
            if digit >= base:
                return -1
            value = value * base + digit
            position += 1
        self.move_to(end)
        return value

    def name(self) -> str:
        if self.char == QUOTE:
            return self.quoted_name()
        if not in_name(self.char):
            raise self.expected("a name")
        return self.word()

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
        while end < len(self.text) and self.text[end] not in stops:
            end += 1
        self.move_to(end)
        return self.text[start:end].strip()

    def rest(self) -> str:
        text = self.text[self.position :].rstrip()
        self.move_to(len(self.text))
        return text

    def string(self) -> bytes:
        if self.char != QUOTE:
            raise self.expected("a string in double quotes")
        self.operand_start = self.position
        text, position = self.text, self.position + 1
        end = string_end(text, self.position) - 1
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
