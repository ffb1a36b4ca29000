"""The text work of macros: splitting arguments, and putting them into a body."""

import re
from typing import Final

from larch_relax.assembler.problems import MAX_EXPANDED_TEXT, FatalProblem, Problem
from larch_relax.assembler.scanner import (
    BACKSLASH,
    COMMA,
    END,
    QUOTE,
    SPACE,
    Scanner,
    character_end,
    in_name,
    name_end,
    string_end,
)
from larch_relax.assembler.text import codes_of

_LITERAL_OR_SPACE: Final = r"""("(?:[^"\\]|\\.)*"|'\\?.|[ \t]+)"""
COUNTERS: Final = ["@", "+"]
"""`\\@` counts all macro calls, and `\\+` those of one macro. They follow a template's own parameters."""


def read_argument(scanner: Scanner) -> str:
    """As in GNU as, a space ends an argument only between two words: `a + b c` is two arguments."""
    text, start = scanner.text, scanner.position
    argument = ""
    if scanner.char == QUOTE:
        end = string_end(text, start, scanner.end)
        # Two quotes in a row stand for one.
        while text.startswith('"', end):
            argument += text[start + 1 : end]
            start, end = end, string_end(text, end, scanner.end)
        scanner.move_to(end)
        return argument + text[start + 1 : end - 1]
    position, depth = start, 0
    while position < scanner.end:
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
            position = string_end(text, position, scanner.end)
        elif code == ord("'"):
            position = character_end(scanner.codes, position, scanner.end)
        else:
            if code == ord("(") or code == ord("["):
                depth += 1
            elif depth and (code == ord(")") or code == ord("]")):
                depth -= 1
            position += 1
    scanner.move_to(position)
    return argument + text[start:position]


def squeezed(text: str) -> str:
    """As GNU as sees text: outside strings, the only spaces are single ones between words."""
    if " " not in text and "\t" not in text:
        return text
    return re.sub(_LITERAL_OR_SPACE, _squeeze, text)


def _squeeze(match: re.Match[str]) -> str:
    text, start, end = match.string, match.start(), match.end()
    if not match[0].isspace():
        return match[0]
    is_inside = start > 0 and end < len(text)
    return " " if is_inside and _is_wordlike(ord(text[start - 1])) and _is_wordlike(ord(text[end])) else ""


def read_alternate_strings(scanner: Scanner) -> str:
    """Under `.altmacro`: a run of `<text>`, `"text"` and `'text'`, in which `!` escapes a character."""
    text, position = scanner.text, scanner.position
    characters: list[str] = []
    while text.startswith(("<", '"', "'"), position):
        opener, depth = text[position], 1
        closer = ">" if opener == "<" else opener
        while depth:
            position += 1
            if position >= scanner.end:
                raise Problem(f"this {opener} has no closing {closer}", scanner.position)
            character = text[position]
            if character == "!" or (opener != "<" and text.startswith(2 * closer, position)):
                position += 1
                character = text[position : position + 1]
            elif character == "\\" and opener != "<":
                character = text[position : position + 2]
                position += 1
            else:
                depth += -1 if character == closer else int(character == opener)
            characters.append(character if depth else "")
        position += 1
    scanner.move_to(position)
    return "".join(characters)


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
        line, codes = _Line([""], []), codes_of(statement)
        start = position = 0
        while position < len(statement):
            code = ord(statement[position])
            if code == BACKSLASH and statement.startswith("(", position + 1) and ")" in statement[position:]:
                # What stands in \( ) is copied as it is. Most often that is nothing, to end a name.
                close = statement.index(")", position)
                line.texts[-1] += statement[start:position] + statement[position + 2 : close]
                start = position = close + 1
                continue
            escaped = code == BACKSLASH or code == ord("&")
            if not escaped and not (self._bare_names and in_name(code)):
                position += 1
                continue
            first = position + escaped
            if code == BACKSLASH and statement.startswith(" ", first) and '"' not in statement[:position]:
                # The C preprocessor can put a space there.
                first += 1
            elif code == ord("&") and statement.startswith("&", first) and not self._bare_names:
                position += 2
                continue
            is_counter = code == BACKSLASH and statement[first : first + 1] in COUNTERS
            end = first + 1 if is_counter else name_end(codes, first)
            slot = self._slots.get(statement[first:end], -1)
            if slot >= 0:
                line.texts[-1] += statement[start:position]
                line.texts.append("")
                line.slots.append(slot)
                start = end = end + (
                    (self._bare_names or code == ord("&")) and statement.startswith("&", end)
                )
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

    def expand(self, values: list[str]) -> str:
        pieces: list[str] = []
        for line in self._lines:
            pieces.append(line.texts[0])
            for index, slot in enumerate(line.slots):
                pieces.append(values[slot])
                pieces.append(line.texts[index + 1])
            pieces.append("\n")
        return "".join(pieces)
