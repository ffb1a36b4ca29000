"""The text work of macros: splitting arguments, and putting them into a body."""

from typing import Final

from larch_relax.assembler.problems import MAX_EXPANDED_TEXT, FatalProblem
from larch_relax.assembler.scanner import (
    BACKSLASH,
    COMMA,
    END,
    QUOTE,
    SPACE,
    Scanner,
    in_name,
    name_end,
    string_end,
)

COUNTERS: Final = ["@", "+"]
"""`\\@` counts all macro calls, and `\\+` those of one macro. They follow a template's own parameters."""


def read_argument(scanner: Scanner) -> str:
    """As in GNU as, a space ends an argument only between two words: `a + b c` is two arguments."""
    text, start = scanner.text, scanner.position
    if scanner.char == QUOTE:
        end = string_end(text, start)
        scanner.move_to(end)
        return text[start + 1 : end - 1]
    argument = ""
    position, depth = start, 0
    while position < len(text):
        code = ord(text[position])
        if code == COMMA and depth == 0:
            break
        if code <= SPACE:
            argument += text[start:position]
            scanner.move_to(position)
            between_words = _is_wordlike(ord(text[position - 1])) and _is_wordlike(scanner.char)
            if scanner.char == END or (between_words and depth == 0):
                return argument
            argument += " " if between_words else ""
            start = position = scanner.position
        elif code == QUOTE:
            position = string_end(text, position)
        elif code == ord("'"):
            position += 3 if text.startswith("\\", position + 1) else 2
            position += text.startswith("'", position)
        else:
            if code == ord("(") or code == ord("["):
                depth += 1
            elif depth and (code == ord(")") or code == ord("]")):
                depth -= 1
            position += 1
    scanner.move_to(position)
    return argument + text[start:position]


def _is_wordlike(code: int) -> bool:
    return in_name(code) or code in (QUOTE, BACKSLASH, ord("'"))


class _Line:
    """`texts` has one item more than `slots`, and the values of the slots go between them."""

    def __init__(self, texts: list[str], slots: list[int]) -> None:
        self.texts = texts
        self.slots = slots


class Template:
    """A body, cut at its parameters once, so that a call only joins pieces."""

    def __init__(self, statements: list[str], parameters: list[str], bare_names: bool) -> None:
        self._slots = {name: index for index, name in enumerate(parameters + COUNTERS)}
        self._bare_names = bare_names
        self._lines = [self._cut(statement) for statement in statements]
        self._fixed_size = sum(len(text) for line in self._lines for text in line.texts)
        self._uses = [0] * (len(parameters) + len(COUNTERS))
        for line in self._lines:
            for slot in line.slots:
                self._uses[slot] += 1
        self.counts_calls = any(self._uses[len(parameters) :])

    def _cut(self, statement: str) -> _Line:
        line = _Line([""], [])
        start = position = 0
        while position < len(statement):
            code = ord(statement[position])
            if code == BACKSLASH and statement.startswith("()", position + 1):
                line.texts[-1] += statement[start:position]
                start = position = position + 3
                continue
            escaped = code == BACKSLASH or (self._bare_names and code == ord("&"))
            if not escaped and not (self._bare_names and in_name(code)):
                position += 1
                continue
            first = position + escaped
            is_counter = code == BACKSLASH and statement[first : first + 1] in COUNTERS
            end = first + 1 if is_counter else name_end(statement, first)
            slot = self._slots.get(statement[first:end], -1)
            if slot >= 0:
                line.texts[-1] += statement[start:position]
                line.texts.append("")
                line.slots.append(slot)
                start = end = end + (self._bare_names and statement.startswith("&", end))
            position = end
        line.texts[-1] += statement[start:]
        return line

    def size(self, values: list[str]) -> int:
        """In characters, of the expansion."""
        size = self._fixed_size
        for index, value in enumerate(values):
            size += self._uses[index] * len(value)
        if size - self._fixed_size > MAX_EXPANDED_TEXT:
            raise FatalProblem(f"the arguments of this macro expand to over {MAX_EXPANDED_TEXT} characters")
        return size

    def expand(self, values: list[str]) -> list[str]:
        statements: list[str] = []
        for line in self._lines:
            pieces = [line.texts[0]]
            for index, slot in enumerate(line.slots):
                pieces.append(values[slot])
                pieces.append(line.texts[index + 1])
            statements.append("".join(pieces))
        return statements
