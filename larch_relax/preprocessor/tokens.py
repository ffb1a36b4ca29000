"""Tokens, and the spaces between them.

Spaces matter to an assembler: they separate a macro's arguments, and `.L ## 1` must stay one label. So they
are put exactly where GCC puts them. Expansion leaves *padding* at the edges of each macro and argument.
There, the space is that which stood before the macro or parameter, or one that keeps two tokens from fusing.
"""

import re
from typing import Final

from mypy_extensions import i64

NAME: Final = 0
PAINTED: Final = 1
"""A macro's name that came up within its own expansion, and is never expanded."""
NUMBER: Final = 2
QUOTED: Final = 3
PUNCTUATOR: Final = 4
OTHER: Final = 5
OPENING: Final = 6
"""Padding before an expansion. This and the kinds below have no text of their own."""
CLOSING: Final = 7
END_OF_MACRO: Final = 8

SPACES: Final = " \t\f\v"
IDENTIFIER: Final = "[A-Za-z_][A-Za-z0-9_]*"
"""`$` is no part of one, so that `$t0` can be `$` and a macro."""
_CLOSED: Final = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
LITERAL: Final = rf"""{_CLOSED}|["'].*"""
"""A quote that is not closed takes the rest of its line."""
_TOKEN: Final = re.compile(
    rf"[{SPACES}]*+(?:L?(?:{LITERAL})|{IDENTIFIER}|\.?[0-9](?:[eEpP][+-]|[A-Za-z0-9_.])*+"
    r"|<<=|>>=|\.\.\.|->|\+\+|--|<<|>>|&&|\|\||##|[-+*/%&|^<>=!]=|[^\0-\x7f]+|.)"
)
_CLOSED_LITERAL: Final = re.compile(f"L?{_CLOSED}")
_BEFORE_EQUALS: Final = frozenset(("=", "!", ">", "<", "+", "-", "*", "/", "%", "&", "|", "^", ">>", "<<"))
_FUSES_WITH: Final = {
    ">": ">",
    "<": "<%:",
    "+": "+",
    "-": "->",
    "/": "/*",
    "%": ":>",
    "&": "&",
    "|": "|",
    ":": ":>",
    "->": "*",
    ".": ".%",
    "#": "#%",
    "<=": ">",
}


class Token:
    """Never changes, so that equal ones can be shared."""

    def __init__(self, kind: i64, text: str, spaced: bool, line: int = 0) -> None:
        self.kind = kind
        self.text = text
        self.spaced = spaced
        """White space stands before it."""
        self.line = line
        """Set in the later lines of a macro's call, for the sake of `__LINE__`."""


CLOSE: Final = Token(CLOSING, "", False)
_OPEN: Final = Token(OPENING, "", False)
_OPEN_SPACED: Final = Token(OPENING, "", True)


def opening(spaced: bool) -> Token:
    return _OPEN_SPACED if spaced else _OPEN


class Lexer:
    def __init__(self) -> None:
        self._known: dict[str, Token] = {}

    def tokens(self, line: str) -> list[Token]:
        """The line has no comments, and no space at its end."""
        tokens: list[Token] = []
        words: list[str] = _TOKEN.findall(line)
        for word in words:
            token = self._known.get(word)
            if token is None:
                text = word.lstrip(SPACES)
                token = self._known[word] = Token(_kind(text), text, len(text) < len(word))
            tokens.append(token)
        return tokens


def _kind(text: str) -> i64:
    first = text[0]
    if '"' in text or "'" in text:
        return QUOTED if _CLOSED_LITERAL.fullmatch(text) else OTHER
    if not first.isascii():
        return OTHER
    if first.isalpha() or first == "_":
        return NAME
    if first.isdigit() or (first == "." and text[1:2].isdigit()):
        return NUMBER
    return PUNCTUATOR if first in "!#%&()*+,-./:;<=>?[]^{|}~" else OTHER


def pasted(left: Token, right: Token) -> Token | None:
    """The one token that the two spell together, if there is one."""
    text = left.text + right.text
    found = _TOKEN.match(text)
    if found is None or found.end() < len(text) or not text.isascii():
        return None
    return Token(_kind(text), text, left.spaced)


def _would_fuse(left: Token, right: Token) -> bool:
    if left.kind == PUNCTUATOR:
        if right.kind != PUNCTUATOR:
            return right.kind == NUMBER and left.text == "."
        first = right.text[0]
        return left.text in _BEFORE_EQUALS if first == "=" else first in _FUSES_WITH.get(left.text, "")
    if left.kind <= PAINTED:
        if right.kind == NUMBER:
            return ("_" + right.text).isidentifier()
        return right.kind <= PAINTED or (right.kind == QUOTED and not right.text.startswith("L"))
    if left.kind == NUMBER:
        return right.kind <= NUMBER or right.text[0] in ".+-'"
    return left.text == "\\" and right.kind <= PAINTED


def spell(tokens: list[Token], as_string: bool = False) -> str:
    """The text of the tokens, with no space in front. `as_string` gives the inside of `#argument`."""
    pieces: list[str] = []
    previous = padding = CLOSE
    is_padded = False
    for token in tokens:
        if token.kind >= OPENING:
            # The outermost opening decides, unless it has no space and its expansion was empty.
            if padding is CLOSE or (token is CLOSE and not padding.spaced):
                padding = token
            is_padded = True
            continue
        spaced = token.spaced
        if is_padded:
            spaced = spaced if padding is CLOSE else padding.spaced
            spaced = spaced or (not as_string and _would_fuse(previous, token))
            padding, is_padded = CLOSE, False
        if spaced and previous is not CLOSE:
            pieces.append(" ")
        pieces.append(escaped(token.text) if as_string and token.kind == QUOTED else token.text)
        previous = token
    return "".join(pieces)


def escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def unescaped(literal: str) -> str:
    """What stands between the quotes, with `\\\\` and `\\"` undone."""
    return re.sub(r'\\(["\\])', r"\1", literal.removeprefix("L")[1:-1])
