"""Macro definitions. A body is parsed when it is first used, since most of a header's never are."""

import re
from collections.abc import Callable
from typing import Final

from larch_relax.preprocessor.limits import CHARACTERS_PER_TOKEN, Fault
from larch_relax.preprocessor.tokens import IDENTIFIER, NAME, SPACES, Lexer, Token, spell

_HEAD: Final = re.compile(rf"[{SPACES}]*({IDENTIFIER})(\([^)]*\)?)?[{SPACES}]*")
_NO_PARAMETER: Final = -1


class Piece:
    """A part of a body: a run of plain tokens, a parameter, or `__VA_OPT__(...)`."""

    def __init__(self, spaced: bool) -> None:
        self.spaced = spaced
        self.tokens: list[Token] = []
        self.parameter = _NO_PARAMETER
        self.optional: list[Piece] | None = None
        self.is_stringified = False
        self.pastes_next = False


class Macro:
    def __init__(self, name: str, parameters: list[str] | None, is_variadic: bool, text: str) -> None:
        self.name = name
        self.parameters = parameters
        self.is_variadic = is_variadic
        self.text = text
        self.place = ""
        self.compute: Callable[[], str] | None = None
        """Gives the text of a macro such as `__LINE__`."""
        self.cost = len(text) // CHARACTERS_PER_TOKEN
        self._body: list[Piece] | None = None

    def body(self, lexer: Lexer) -> list[Piece]:
        if self._body is None:
            self._body = self._pieces(lexer.tokens(self.text), True)
        return self._body

    def definition(self, lexer: Lexer) -> str:
        """What follows `#define`. Two definitions are the same if this is."""
        head = self.name
        if self.parameters is not None:
            listed = ",".join(self.parameters)
            head += f"({listed.removesuffix('__VA_ARGS__')}...)" if self.is_variadic else f"({listed})"
        return f"{head} {spell(lexer.tokens(self.text))}"

    def _pieces(self, tokens: list[Token], is_outermost: bool) -> list[Piece]:
        pieces: list[Piece] = []
        index = 0
        while index < len(tokens):
            token = tokens[index]
            index += 1
            if token.text == "##":
                if not pieces or index == len(tokens):
                    raise Fault(f"## needs a token on each side, in the macro '{self.name}'")
                pieces[-1].pastes_next = True
                continue
            piece = Piece(token.spaced)
            # Before anything but a parameter, # starts a comment for the assembler.
            if token.text == "#" and index < len(tokens) and self._is_replaced(tokens[index]):
                piece.is_stringified, token = True, tokens[index]
                index += 1
            if not self._is_replaced(token):
                if pieces and pieces[-1].tokens and not pieces[-1].pastes_next:
                    pieces[-1].tokens.append(token)
                    continue
                piece.tokens.append(token)
            elif self.parameters is not None and token.text in self.parameters:
                piece.parameter = self.parameters.index(token.text)
            elif is_outermost:
                end = self._closing_parenthesis(tokens, index)
                piece.optional, index = self._pieces(tokens[index + 1 : end], False), end + 1
            else:
                raise Fault(f"__VA_OPT__ cannot be within another, in the macro '{self.name}'")
            pieces.append(piece)
        return pieces

    def _is_replaced(self, token: Token) -> bool:
        if token.kind != NAME or self.parameters is None:
            return False
        return token.text in self.parameters or (self.is_variadic and token.text == "__VA_OPT__")

    def _closing_parenthesis(self, tokens: list[Token], start: int) -> int:
        depth = 0
        for index in range(start, len(tokens)):
            depth += (tokens[index].text == "(") - (tokens[index].text == ")")
            if depth <= 0:
                if index > start:
                    return index
                break
        raise Fault(f"__VA_OPT__ needs its text in parentheses, in the macro '{self.name}'")


def parse_definition(text: str, lexer: Lexer) -> Macro:
    """`text` is what follows `#define`."""
    head = _HEAD.match(text)
    if head is None or head[1] == "defined":
        raise Fault("#define needs the name of a macro")
    name, body = head[1], text[head.end() :]
    listed: str | None = head[2]
    macro = Macro(name, None, False, body) if listed is None else _with_parameters(name, listed, body)
    if body.startswith("##") or body.endswith("##") or "__VA_OPT__" in body:
        # Only such a body can be faulty, which is best reported here.
        macro.body(lexer)
    return macro


def _with_parameters(name: str, listed: str, body: str) -> Macro:
    if not listed.endswith(")"):
        raise Fault(f"the parameters of the macro '{name}' have no closing parenthesis")
    inside = listed[1:-1].strip(SPACES)
    parameters = [word.strip(SPACES) for word in inside.split(",")] if inside else []
    is_variadic = inside.endswith("...")
    if is_variadic:
        parameters[-1] = parameters[-1][:-3].rstrip(SPACES) or "__VA_ARGS__"
    for parameter in parameters:
        if not (parameter.isascii() and parameter.isidentifier()):
            raise Fault(f"expected the name of a parameter of '{name}', found '{parameter}'")
    if len(set(parameters)) < len(parameters):
        raise Fault(f"the macro '{name}' has two parameters of one name")
    return Macro(name, parameters, is_variadic, body)
