"""Parsing a GNU ld command line, whose options depend on order and take one dash or two."""

from collections.abc import Iterable, Iterator

from larch_relax.errors import Diagnostic, LarchError
from larch_relax.linker.command.actions import Parse
from larch_relax.linker.command.option_table import KEYWORDS, OPTIONS, Option
from larch_relax.linker.command.options import InputFile, Options

_BY_NAME = {name: option for rows in OPTIONS.values() for option in rows for name in option.names.split()}
_UNSUPPORTED = (
    "EB copy-dt-needed-entries dT default-script default-symver embedded-relocs "
    "error-handling-script export-dynamic-symbol-list gdb-index icf mri-script noinhibit-exec "
    "out-implib retain-symbols-file split-by-file split-by-reloc unique"
)
_HELP_COLUMN = 34


class UsageError(LarchError):
    def __init__(self, message: str) -> None:
        super().__init__([Diagnostic("larch-relax link", message)])


def parse_arguments(arguments: Iterable[str | bytes]) -> Options:
    """A `bytes` argument is the contents of an input file."""
    parse = Parse()
    words = iter(arguments)
    in_memory = 0
    for word in words:
        if isinstance(word, bytes):
            in_memory += 1
            parse.add_input(InputFile(f"<input {in_memory}>", parse.mode, contents=word))
        elif word.startswith("-") and word != "-":
            _apply(parse, word, words)
        else:
            parse.add_input(InputFile(word, parse.mode))
    _refuse_conflicts(parse.options)
    return parse.options


def _apply(parse: Parse, word: str, rest: Iterator[str | bytes]) -> None:
    option, value = _recognise(word)
    spelled = word
    if value is not None and not option.value:
        raise UsageError(f"{word}: this option takes no value")
    if value is None and option.value and not option.value.startswith("["):
        following = next(rest, None)
        if not isinstance(following, str):
            raise UsageError(f"{word} needs a value: {option.value}")
        value, spelled = following, f"{word} {following}"
    try:
        option.action(parse, value or "")
    except ValueError as cause:
        raise UsageError(f"{spelled}: {cause}") from None


def _recognise(word: str) -> tuple[Option, str | None]:
    two_dashes = word.startswith("--")
    name, equals, value = word[1 + two_dashes :].partition("=")
    # As in GNU ld, -omagic names the output "magic".
    if len(name) > 1 and (two_dashes or name[0] != "o"):
        if name in _BY_NAME:
            return _BY_NAME[name], value if equals else None
        if name in _UNSUPPORTED.split():
            raise UsageError(f"{word}: this option of GNU ld is not supported")
    letter = _BY_NAME.get(word[1])
    if letter and (letter.value or len(word) == 2):
        return letter, word[2:] or None
    raise UsageError(f"unknown option {word}{_suggestion(name)}")


def _suggestion(name: str) -> str:
    from difflib import get_close_matches

    return "".join(
        f"; did you mean {_spelling(close)}?" for close in get_close_matches(name, _BY_NAME, 1, 0.75)
    )


def _refuse_conflicts(options: Options) -> None:
    if options.relocatable and options.position_independent:
        raise UsageError("-r cannot be used with -shared or -pie")
    if options.relocatable and options.reports:
        raise UsageError("-r relaxes nothing, so there is nothing for --report to explain")
    if options.strip_all and options.emit_relocs:
        raise UsageError("--emit-relocs needs the symbols that -s leaves out")
    for report in options.reports:
        if report != "-" and not report.lower().endswith((".json", ".html")):
            raise UsageError(f"--report {report}: expected -, or a name that ends in .json or .html")


def _spelling(name: str) -> str:
    one_dash = (
        len(name) == 1 or name[0].isupper() or name in ("static", "shared", "pie", "dn", "dy", "dc", "dp")
    )
    return f"-{name}" if one_dash else f"--{name}"


def spellings() -> list[str]:
    return sorted(map(_spelling, _BY_NAME))


def _help_line(usage: str, text: str) -> str:
    if len(usage) >= _HELP_COLUMN and text:
        return f"  {usage}\n  {'':{_HELP_COLUMN}}{text}"
    return f"  {usage:{_HELP_COLUMN}}{text}".rstrip()


def help_text() -> str:
    lines = [
        "Usage: larch-relax link [OPTION | FILE | @FILE]...",
        "",
        "Link LoongArch objects, and relax them.",
    ]
    for heading, rows in OPTIONS.items():
        lines += ["", f"{heading}:"]
        for option in rows:
            value = option.value.replace("[", "[=") if "[" in option.value else f" {option.value}".rstrip()
            lines.append(_help_line(", ".join(map(_spelling, option.names.split())) + value, option.help))
    lines += ["", "Keywords:"]
    for option in KEYWORDS:
        usage = ", ".join(f"-z {name}" for name in option.names.split())
        lines.append(_help_line(usage + (f"={option.value}" if option.value else ""), option.help))
    # libtool looks for these lines to learn that shared libraries work.
    lines += [
        "",
        "larch-relax link: supported targets: elf64-loongarch elf32-loongarch binary ihex hex coe",
        "larch-relax link: supported emulations: elf64loongarch elf32loongarch",
    ]
    return "\n".join(lines)
