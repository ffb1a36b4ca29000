"""Macro expansion.

The tokens that are yet to be read lie on a stack, the next one on top. A macro's expansion goes on that stack
over an END_OF_MACRO token, and until that token comes up, the macro is *active*: its name is not expanded.
"""

from collections.abc import Callable
from typing import Final

from larch_relax.preprocessor.limits import CHARACTERS_PER_TOKEN, MAX_CALL_DEPTH, Budget, FatalFault, Fault
from larch_relax.preprocessor.macros import Macro, Piece
from larch_relax.preprocessor.tokens import (
    CLOSE,
    END_OF_MACRO,
    NAME,
    OPENING,
    PAINTED,
    PUNCTUATOR,
    QUOTED,
    Lexer,
    Token,
    opening,
    pasted,
    spell,
)

NextLine = Callable[[bool], list[Token]]
"""Gives the next line, or nothing at the end of the file. With False, only a line that starts with `(`."""
HAS_INCLUDE: Final = ("__has_include", "__has_include_next")


class Call:
    def __init__(self, macro: Macro, arguments: list[list[Token]]) -> None:
        self.macro = macro
        self.arguments = arguments
        self.expanded: list[list[Token] | None] = [None] * len(arguments)
        self.lacks_variable_arguments = False


class Expander:
    def __init__(self, macros: dict[str, Macro], lexer: Lexer, budget: Budget) -> None:
        self.macros = macros
        self.lexer = lexer
        self.budget = budget
        self.line = 0
        """What `__LINE__` stands for."""
        self._active: set[str] = set()
        self._depth = 0

    def recover(self) -> None:
        """After a fault."""
        self._active.clear()
        self._depth = 0

    def expand(
        self, tokens: list[Token], next_line: NextLine | None = None, is_condition: bool = False
    ) -> list[Token]:
        out: list[Token] = []
        pending = tokens.copy()
        pending.reverse()
        while pending:
            token = pending.pop()
            if token.kind != NAME:
                out.append(token if token.kind != END_OF_MACRO else self._leave(token))
                continue
            macro = self.macros.get(token.text)
            if is_condition and (token.text == "defined" or token.text in HAS_INCLUDE):
                out.append(token)
                self._copy_operand(token.text == "defined", pending, out)
            elif macro is None:
                out.append(token)
            elif token.text in self._active:
                out.append(Token(PAINTED, token.text, token.spaced))
            elif macro.parameters is None:
                self._enter(Call(macro, []), token, pending)
            else:
                padding: list[Token] = []
                if self._finds_parenthesis(pending, padding, next_line):
                    self._enter(self._read_call(macro, pending, next_line), token, pending)
                else:
                    out.append(token)
                    out += [*padding, CLOSE] if padding else padding
        return out

    def _leave(self, end: Token) -> Token:
        self._active.discard(end.text)
        return CLOSE

    def _enter(self, call: Call, name: Token, pending: list[Token]) -> None:
        macro = call.macro
        self.line = name.line or self.line
        if macro.compute is None:
            tokens = self._substitute(macro.body(self.lexer), call)
        else:
            tokens = self.lexer.tokens(macro.compute())
        self.budget.charge(len(tokens) + macro.cost + 2)
        self._active.add(macro.name)
        pending.append(Token(END_OF_MACRO, macro.name, False))
        tokens.reverse()
        pending += tokens
        pending.append(opening(name.spaced))

    def _copy_operand(self, is_name: bool, pending: list[Token], out: list[Token]) -> None:
        """Keeps the name behind `defined`, or the <file> of `__has_include`, from being expanded."""
        in_brackets = False
        while pending:
            token = pending.pop()
            in_brackets = in_brackets or token.text == "<"
            if token.kind == NAME and not is_name and not in_brackets:
                pending.append(token)
                return
            out.append(token if token.kind != END_OF_MACRO else self._leave(token))
            if token.text == ">" or not (token.kind >= OPENING or token.text == "(" or in_brackets):
                return

    def _finds_parenthesis(
        self, pending: list[Token], padding: list[Token], next_line: NextLine | None
    ) -> bool:
        while pending and pending[-1].kind >= OPENING:
            token = pending.pop()
            padding.append(token if token.kind != END_OF_MACRO else self._leave(token))
        if not pending and next_line is not None:
            pending += next_line(False)[::-1]
        return bool(pending) and pending[-1].text == "("

    def _read_call(self, macro: Macro, pending: list[Token], next_line: NextLine | None) -> Call:
        assert macro.parameters is not None
        wanted = len(macro.parameters)
        argument: list[Token] = []
        arguments, depth = [argument], 0
        pending.pop()
        while True:
            if not pending and next_line is not None:
                pending += next_line(True)[::-1]
            if not pending:
                raise Fault(f"the arguments of the macro '{macro.name}' have no closing parenthesis")
            token = pending.pop()
            if token.kind == PUNCTUATOR:
                code = ord(token.text[0])
                if code == ord(")") and depth == 0:
                    break
                if code == ord(",") and depth == 0 and not (macro.is_variadic and len(arguments) == wanted):
                    argument = []
                    arguments.append(argument)
                    continue
                depth += (code == ord("(")) - (code == ord(")"))
            elif token.kind == NAME:
                if token.text in self._active:
                    token = Token(PAINTED, token.text, token.spaced)
            elif token.kind >= OPENING:
                token = token if token.kind != END_OF_MACRO else self._leave(token)
                if not argument:
                    continue
            argument.append(token)
        for argument in arguments:
            self.budget.charge(len(argument))
            while argument and argument[-1].kind >= OPENING:
                argument.pop()
        return _checked_call(macro, wanted, arguments)

    def _expanded(self, call: Call, index: int) -> list[Token]:
        tokens = call.expanded[index]
        if tokens is None:
            self._depth += 1
            if self._depth > MAX_CALL_DEPTH:
                raise FatalFault(f"macro calls nest over {MAX_CALL_DEPTH} deep in each other's arguments")
            line = self.line
            tokens = call.expanded[index] = self.expand(call.arguments[index])
            self.line = line
            self._depth -= 1
        return tokens

    def _substitute(self, pieces: list[Piece], call: Call) -> list[Token]:
        out: list[Token] = []
        follows_paste = False
        # Whether the last token of `out` is the left side of a ##, which an empty argument is not.
        has_left = False
        for index, piece in enumerate(pieces):
            is_plain = bool(piece.tokens)
            tokens = piece.tokens if is_plain else self._replacement(piece, call, follows_paste)
            if not is_plain and index and not follows_paste:
                out.append(opening(piece.spaced))
            if has_left and _follows_comma(piece, call, out[-1]):
                # GNU's `, ## __VA_ARGS__` pastes nothing, and drops the comma if there are no such arguments.
                if call.lacks_variable_arguments:
                    out.pop()
                has_left = False
            if has_left and tokens:
                self._paste(out, tokens, piece.pastes_next and len(tokens) == 1)
            else:
                out += tokens
            has_left = piece.pastes_next and (has_left or bool(tokens))
            if not is_plain and not piece.pastes_next:
                out.append(CLOSE)
            follows_paste = piece.pastes_next
        return out

    def _replacement(self, piece: Piece, call: Call, follows_paste: bool) -> list[Token]:
        is_pasted = follows_paste or piece.pastes_next
        if piece.optional is not None:
            is_wanted = any(token.kind < OPENING for token in self._expanded(call, len(call.arguments) - 1))
            tokens = self._substitute(piece.optional, call) if is_wanted else []
            tokens = _without_outer_padding(tokens) if is_pasted else tokens
        elif is_pasted or piece.is_stringified:
            tokens = call.arguments[piece.parameter]
        else:
            tokens = self._expanded(call, piece.parameter)
        size = 0
        for token in tokens:
            size += len(token.text)
        self.budget.charge(len(tokens) // 4 + size // CHARACTERS_PER_TOKEN)
        return [Token(QUOTED, f'"{spell(tokens, True)}"', False)] if piece.is_stringified else tokens

    def _paste(self, out: list[Token], tokens: list[Token], pastes_again: bool) -> None:
        """Tokens that make no single one, such as `.` and `L1`, stay side by side."""
        left = out.pop()
        joined = pasted(left, tokens[0])
        self.budget.charge(len(left.text) // CHARACTERS_PER_TOKEN)
        out.append(opening(left.spaced))
        if joined is None:
            out += [left, CLOSE]
            out += tokens
        else:
            out += [joined] if pastes_again else [joined, CLOSE]
            out += tokens[1:]


def _checked_call(macro: Macro, wanted: int, arguments: list[list[Token]]) -> Call:
    given = (
        0
        if len(arguments) == 1 and not arguments[0] and (macro.is_variadic or not wanted)
        else len(arguments)
    )
    lacks_variable_arguments = macro.is_variadic and given < wanted and len(arguments) >= wanted - 1
    if lacks_variable_arguments:
        arguments = [*arguments, []][:wanted]
    elif given != wanted:
        least = wanted - macro.is_variadic
        count = f"{'at least ' if macro.is_variadic else ''}{least} argument{'' if least == 1 else 's'}"
        raise Fault(f"the macro '{macro.name}' takes {count}, not {len(arguments)}")
    call = Call(macro, arguments)
    call.lacks_variable_arguments = lacks_variable_arguments
    return call


def _follows_comma(piece: Piece, call: Call, left: Token) -> bool:
    is_variable = call.macro.is_variadic and piece.parameter == len(call.arguments) - 1
    return is_variable and left.text == "," and not piece.is_stringified and not piece.pastes_next


def _without_outer_padding(tokens: list[Token]) -> list[Token]:
    real = [index for index, token in enumerate(tokens) if token.kind < OPENING]
    return tokens[real[0] : real[-1] + 1] if real else []
