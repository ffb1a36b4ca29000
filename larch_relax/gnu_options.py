"""Command lines as GNU as and GNU ld read them (`getopt_long_only`), and "did you mean" hints."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Generic, TypeVar

from larch_relax.tuples import NamedTuple

State = TypeVar("State")
Operand = TypeVar("Operand")


class OptionError(Exception):
    """Wrong usage. The message names the option as it was typed."""


class Option(NamedTuple, Generic[State]):
    """One row of a table of options.

    `names` are separated by spaces, and have no dashes. `value` names the argument, if there is one. In
    brackets it is optional, and must be joined to the option. `action` gets the argument or "", and
    raises ValueError for a bad one.
    """

    names: str
    value: str
    action: Callable[[State, str], object]
    help: str = ""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Gives the end of a message, "; did you mean 'X'?", or nothing if no known word is close."""
    from difflib import get_close_matches

    # Dashes in front would make any two short options look alike.
    spellings = {name.lstrip("-").lower(): name for name in known}
    matches = get_close_matches(typed[:40].lstrip("-").lower(), spellings, n=1)
    return f"; did you mean '{spellings[matches[0]]}'?" if matches else ""


class OptionTable(Generic[State]):
    """Reads a command line into a state, and describes the options for help and completion.

    A long option takes one dash or two, and any prefix that names it alone. A word with one dash is a
    short option only if it is no long one.

    `refused` maps names, written as in `Option.names`, to the reason that they are not supported. List
    every such option of the GNU tool, or `-hash-size=9` is read as `-h ash-size=9`.

    The letters in `short_first` are the exception, as in GNU ld: `-omagic` names the output "magic", and
    `-li` a library. Only a whole name before `=`, as in `-orphan-handling=warn`, is long.

    `one_dash` says which long names are shown with one dash. With `clusters`, `-ab` means `-a -b`.
    `is_short` picks words that are short options although they start a long one, such as GNU as's `-al`.
    """

    def __init__(
        self,
        options: Iterable[Option[State]],
        *,
        refused: Mapping[str, str] | None = None,
        short_first: str = "ol",
        one_dash: Callable[[str], bool] = lambda name: False,
        clusters: bool = False,
        is_short: Callable[[str], object] = lambda word: False,
    ) -> None:
        self.options = list(options)
        self._by_name = {name: option for option in self.options for name in option.names.split()}
        self._refused = {name: why for names, why in (refused or {}).items() for name in names.split()}
        self._long_names = {name for name in (*self._by_name, *self._refused) if len(name) > 1}
        self._sorted_names = sorted(self._long_names)
        self._short_first = short_first
        self._one_dash = one_dash
        self._clusters = clusters
        self._is_short = is_short

    def parse(
        self, state: State, arguments: Iterable[Operand], add_operand: Callable[[Operand], object]
    ) -> None:
        """Applies options and operands in order. Whatever is not a `str`, or follows `--`, is an operand."""
        words = iter(arguments)
        for word in words:
            if not isinstance(word, str) or word == "-" or not word.startswith("-"):
                add_operand(word)
            elif word == "--":
                for operand in words:
                    add_operand(operand)
            else:
                for name, value in self._split(word):
                    self._apply(state, word, name, value, words)

    def _split(self, word: str) -> list[tuple[str, str | None]]:
        """Gives the full name of each option in the word, with its joined value."""
        two_dashes = word.startswith("--")
        typed, equals, value = word[1 + two_dashes :].partition("=")
        is_short = not two_dashes and self._is_known(word[1])
        if self._is_short(word):
            name = None
        elif is_short and (len(typed) == 1 or word[1] in self._short_first):
            name = typed if equals and typed in self._long_names else None
        else:
            name = self._complete(word, typed)
        if name is not None:
            return [(name, value if equals else None)]
        if is_short and (letters := self._split_short(word[1:])):
            return letters
        hint = suggestion(typed, map(self.spelling, self._by_name))
        raise OptionError(f"unknown option {word}{hint}")

    def _is_known(self, name: str) -> bool:
        return name in self._by_name or name in self._refused

    def _complete(self, word: str, typed: str) -> str | None:
        if typed in self._long_names:
            return typed
        following = self._sorted_names[bisect_left(self._sorted_names, typed) :] if typed else []
        names = list(takewhile(lambda name: name.startswith(typed), following))
        meanings = {self._by_name[name].names if name in self._by_name else name for name in names}
        if len(meanings) > 1:
            raise OptionError(f"{word} is ambiguous; it could be {', '.join(map(self.spelling, names))}")
        return names[0] if names else None

    def _split_short(self, letters: str) -> list[tuple[str, str | None]]:
        found: list[tuple[str, str | None]] = []
        for end, letter in enumerate(letters, 1):
            if not self._is_known(letter) or (found and not self._clusters):
                return []
            if letter in self._refused or self._by_name[letter].value:
                return [*found, (letter, letters[end:] or None)]
            found.append((letter, None))
        return found

    def _apply(self, state: State, word: str, name: str, value: str | None, rest: Iterator[object]) -> None:
        option = self._by_name.get(name)
        if option is None:
            raise OptionError(f"{self.spelling(name)} is not supported: {self._refused[name]}")
        if value is not None and not option.value:
            raise OptionError(f"{word}: this option takes no value")
        if value is None and option.value and not option.value.startswith("["):
            following = next(rest, None)
            if not isinstance(following, str):
                raise OptionError(f"{word} needs a value: {option.value}")
            value, word = following, f"{word} {following}"
        try:
            option.action(state, value or "")
        except ValueError as cause:
            raise OptionError(f"{word}: {cause}") from None

    def spelling(self, name: str) -> str:
        return f"-{name}" if len(name) == 1 or self._one_dash(name) else f"--{name}"

    def spellings(self) -> list[str]:
        """Every option, for the shell to complete."""
        return sorted(map(self.spelling, self._by_name))

    def usage(self, option: Option[State]) -> str:
        """The left column of the help: `-o, --output FILE`, or `--build-id[=STYLE]`."""
        names = option.names.split()
        if not option.value.startswith("["):
            value = f" {option.value}".rstrip()
        else:
            value = option.value if len(names[-1]) == 1 else f"[={option.value[1:]}"
        return ", ".join(map(self.spelling, names)) + value

    def help_rows(self) -> list[tuple[str, str]]:
        """The usage and text of each option that has a text."""
        return [(self.usage(option), option.help) for option in self.options if option.help]
