"""The loop over lines, which carries out directives and expands the rest."""

import re
from collections.abc import Callable
from typing import Final

from larch_relax.errors import Diagnostic, LarchError
from larch_relax.interrupts import allow_interrupt
from larch_relax.preprocessor.conditions import Condition
from larch_relax.preprocessor.expansion import Expander, NextLine
from larch_relax.preprocessor.includes import HEADER_NAME, Conditional, Includes, OpenFile
from larch_relax.preprocessor.limits import MAX_ERRORS, Budget, FatalFault, Fault
from larch_relax.preprocessor.lines import Lines
from larch_relax.preprocessor.macros import Macro, parse_definition
from larch_relax.preprocessor.output import ENTERS, RETURNS, Output
from larch_relax.preprocessor.predefined import builtin_macros
from larch_relax.preprocessor.tokens import IDENTIFIER, NAME, SPACES, Lexer, Token, spell, unescaped

COMMAND_LINE: Final = "<command-line>"
_DIRECTIVE: Final = re.compile(rf"[{SPACES}]*#[{SPACES}]*({IDENTIFIER}|$)[{SPACES}]*")
_STRING: Final = r'"(?:[^"\\]|\\.)*"'
_PRAGMA_OPERATOR: Final = re.compile(rf"{_STRING}|\b_Pragma ?\( ?({_STRING}) ?\)")
_OPENERS: Final = ("if", "ifdef", "ifndef")
_CONDITIONALS: Final = frozenset((*_OPENERS, "elif", "elifdef", "elifndef", "else", "endif"))
_PROSE: Final = re.compile(r"\s*#\s*(?:else\b|(?:if|line|include|import) \w+ \w)")
_COMMENT_HINT: Final = "If this line is a comment, start it with // or ##."


class Preprocessor:
    """`read` gives the text of a header. Each instance serves one source."""

    def __init__(self, folders: list[str], read: Callable[[str], str], with_markers: bool) -> None:
        self.messages: list[Diagnostic] = []
        self._lexer, self._budget = Lexer(), Budget()
        self._includes = Includes(folders, read, self._budget)
        self._stack = self._includes.stack
        self._output = Output(with_markers)
        self._line = 0
        self._errors = 0
        self._macros: dict[str, Macro] = {}
        self._expander = Expander(self._macros, self._lexer, self._budget)
        self._pushed: dict[str, list[Macro | None]] = {}
        self._handlers: dict[str, Callable[[str], None]] = {}

    def run(self, name: str, text: str, prelude: list[str]) -> str:
        """`prelude` holds the directives that the command line stands for. Raises LarchError."""
        self._macros.update(builtin_macros(self._stack, lambda: self._expander.line))
        self._handlers = {
            "define": self._define,
            "undef": self._undefine,
            "include": lambda rest: self._include(rest, False),
            "include_next": lambda rest: self._include(rest, True),
            "import": self._import,
            "line": self._renumber,
            "error": self._fail,
            "warning": lambda rest: self._report("warning", f"#warning {rest}"),
            "pragma": self._pragma,
        }
        source = OpenFile(name, Lines(text), 0)
        self._output.mark(name, 1)
        for directive in prelude:
            self._read(OpenFile(COMMAND_LINE, Lines(directive), 0))
        self._output.mark(name, 1)
        self._read(source)
        if self._errors:
            raise LarchError(self.messages)
        return self._output.text()

    def definitions(self) -> str:
        """A `#define` for each macro that there is at the end."""
        macros = [macro for macro in self._macros.values() if macro.compute is None]
        return "".join([f"#define {macro.definition(self._lexer)}\n" for macro in macros])

    def _read(self, outermost: OpenFile) -> None:
        self._stack.append(outermost)
        next_line: NextLine = self._continuation
        while self._stack:
            file = self._stack[-1]
            if file.index == len(file.lines.texts):
                self._leave(file)
                continue
            text = file.lines.texts[file.index]
            file.index += 1
            if file.index % 4096 == 0:
                allow_interrupt()
            if file.is_skipping and "#" not in text:
                continue
            self._line = self._expander.line = file.line()
            self._budget.start_line()
            try:
                if not self._is_carried_out(file, text) and not file.is_skipping:
                    self._expand_line(text, next_line)
            except Fault as fault:
                self._expander.recover()
                self._report("error", fault.message, text, _COMMENT_HINT if _PROSE.match(text) else "")
                if isinstance(fault, FatalFault) or self._errors >= MAX_ERRORS:
                    raise LarchError(self.messages) from None

    def _leave(self, file: OpenFile) -> None:
        for line in file.lines.doubtful_joints:
            self._line = line
            text = "this line ends in a backslash, which joins the next but may be half of a character"
            self._report("warning", text, "", "The file is not UTF-8; save it as that.")
        if file.lines.open_comment:
            self._line = file.lines.open_comment + file.renumbering
            self._report("error", "this comment has no closing */")
        for conditional in file.conditionals[-MAX_ERRORS:]:
            self._line = conditional.line
            self._report("error", "this #if has no #endif")
        self._stack.pop()
        if self._stack:
            self._output.mark(self._stack[-1].name, self._stack[-1].following_line(), RETURNS)

    def _place(self) -> str:
        name = self._stack[-1].name
        return name if name == COMMAND_LINE else f"{name}:{self._line}"

    def _report(self, severity: str, message: str, line: str = "", note: str = "") -> None:
        self._errors += severity == "error"
        if severity != "error" and len(self.messages) >= MAX_ERRORS:
            return
        details = [text for text in (line[:160].expandtabs(), note) if text and text != message]
        includers = [f"{file.name}:{file.line()}: note: included here" for file in self._stack[-2::-1]]
        del includers[3:-1]
        self.messages.append(Diagnostic(self._place(), message, (*details, *includers), severity))

    def _expand_line(self, text: str, next_line: NextLine) -> None:
        number, indent = self._line, len(text) - len(text.lstrip(SPACES))
        expanded = spell(self._expander.expand(self._lexer.tokens(text), next_line))
        if "_Pragma" in expanded:
            expanded = _PRAGMA_OPERATOR.sub(self._pragma_operator, expanded)
        if expanded.startswith("#") and not text.startswith("#"):
            # The assembler could take it for a marker.
            indent = max(indent, 1)
        if expanded:
            self._output.write(number, " " * indent + expanded)

    def _continuation(self, in_arguments: bool) -> list[Token]:
        """A macro's call may go on over lines, and have directives among its arguments."""
        file, call_line = self._stack[-1], self._line
        while file.index < len(file.lines.texts) and file is self._stack[-1]:
            text = file.lines.texts[file.index]
            if not in_arguments and not text.lstrip(SPACES).startswith("("):
                break
            file.index += 1
            self._line = file.line()
            is_text = not self._is_carried_out(file, text) and not file.is_skipping
            self._line = call_line
            if is_text:
                tokens = self._lexer.tokens(" " + text)
                return [Token(token.kind, token.text, token.spaced, file.line()) for token in tokens]
        if file is not self._stack[-1]:
            self._stack.pop()
            raise FatalFault("an #include cannot be among the arguments of a macro")
        return []

    def _is_carried_out(self, file: OpenFile, text: str) -> bool:
        """A line that starts with `#` and is no directive is left for the assembler, as a comment."""
        found = _DIRECTIVE.match(text) if "#" in text else None
        if found is None:
            return False
        word: str = found[1]
        if word in _CONDITIONALS:
            self._choose_group(file, word, text[found.end() :])
        elif word and not file.is_skipping:
            handler = self._handlers.get(word)
            if handler is None:
                return False
            handler(text[found.end() :])
        return True

    def _choose_group(self, file: OpenFile, word: str, rest: str) -> None:
        if word in _OPENERS:
            file.conditionals.append(Conditional(self._line, file.is_skipping))
        elif not file.conditionals:
            raise Fault(f"#{word} has no #if before it")
        conditional = file.conditionals[-1]
        if word in ("else", "endif") and rest and not conditional.is_skipped:
            self._report("warning", f"the text behind #{word} is ignored")
        if word == "endif":
            file.is_skipping = file.conditionals.pop().is_skipped
            return
        if conditional.has_else:
            raise Fault(f"#{word} cannot follow #else")
        conditional.has_else, file.is_skipping = word == "else", True
        if not conditional.is_decided and self._holds(word, rest):
            conditional.is_decided, file.is_skipping = True, False

    def _holds(self, word: str, rest: str) -> bool:
        if word == "else":
            return True
        if word.endswith("def"):
            return (self._macro_name(word, rest) in self._macros) != word.endswith("ndef")
        tokens = self._expander.expand(self._lexer.tokens(rest), None, True)
        return Condition(tokens, self._macros, self._has_header).holds()

    def _has_header(self, header: str, is_next: bool) -> bool:
        return self._includes.find(header, is_next) is not None

    def _macro_name(self, word: str, rest: str) -> str:
        tokens = self._lexer.tokens(rest)
        if not tokens or tokens[0].kind != NAME:
            raise Fault(f"#{word} needs the name of a macro")
        if len(tokens) > 1:
            self._report("warning", f"the text behind #{word} {tokens[0].text} is ignored")
        return tokens[0].text

    def _expanded(self, text: str) -> str:
        return spell(self._expander.expand(self._lexer.tokens(text)))

    def _define(self, rest: str) -> None:
        macro = parse_definition(rest, self._lexer)
        macro.place = self._place()
        old = self._macros.get(macro.name)
        if old is not None and old.definition(self._lexer) != macro.definition(self._lexer):
            note = f"{old.place}: note: defined here before" if old.place else ""
            self._report("warning", f"the macro '{macro.name}' is redefined", "", note)
        self._macros[macro.name] = macro

    def _undefine(self, rest: str) -> None:
        self._macros.pop(self._macro_name("undef", rest), None)

    def _include(self, rest: str, is_next: bool) -> None:
        rest = rest if HEADER_NAME.match(rest) else self._expanded(rest)
        found = HEADER_NAME.match(rest)
        if found is not None and found.end() < len(rest):
            self._report("warning", f"the text behind #include {found[0]} is ignored")
        if self._includes.enter(rest if found is None else found[0], is_next):
            self._output.mark(self._stack[-1].name, 1, ENTERS)

    def _import(self, rest: str) -> None:
        file = self._stack[-1]
        self._include(rest, False)
        if file is not self._stack[-1]:
            self._includes.never_again()

    def _renumber(self, rest: str) -> None:
        found = re.fullmatch(rf"([0-9]{{1,10}}) ?({_STRING})?", self._expanded(rest))
        if found is None:
            raise Fault('#line takes a number, and may take a "FILE"')
        file = self._stack[-1]
        file.renumbering += int(found[1]) - file.following_line()
        file.name = unescaped(found[2]) if found[2] else file.name
        self._output.mark(file.name, file.following_line())

    def _fail(self, rest: str) -> None:
        self._report("error", f"#error {rest}".rstrip())

    def _pragma(self, rest: str) -> None:
        """Those that are not for the preprocessor are for a compiler, and mean nothing here."""
        words = [token.text for token in self._lexer.tokens(rest.rstrip(SPACES))]
        if words == ["once"]:
            self._includes.never_again()
        elif len(words) == 4 and words[0] == "push_macro":
            name = unescaped(words[2])
            self._pushed.setdefault(name, []).append(self._macros.get(name))
        elif len(words) == 4 and words[0] == "pop_macro":
            self._pop_macro(unescaped(words[2]))
        elif len(words) == 3 and words[0] == "GCC" and words[1] in ("warning", "error"):
            self._report(words[1], unescaped(words[2]))

    def _pop_macro(self, name: str) -> None:
        if self._pushed.get(name):
            macro = self._pushed[name].pop()
            self._macros.pop(name, None)
            if macro is not None:
                self._macros[name] = macro

    def _pragma_operator(self, found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        self._pragma(unescaped(found[1]))
        return ""
