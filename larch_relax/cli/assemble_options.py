"""GNU as's command line, as one table that also prints the help."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from larch_relax.assembler.options import ABI_FLAGS, ALIGN_ENCODINGS, COMPRESSIONS, Options

_MACHINES = {
    **dict.fromkeys(
        ("loongarch64", "la64", "la64v1.0", "la64v1.1", "la264", "la364", "la464", "la664"), "la64"
    ),
    **dict.fromkeys(("la32", "la32s", "la32v1.0"), "la32"),
    **dict.fromkeys(("la32r", "la32rv1.0"), "la32r"),
    **dict.fromkeys(("loongarch32", "native", "abi-default"), None),
}


class Request:
    """What the command line asks for."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self.output: str | None = None
        self.out_dir: str | None = None
        self.jobs = 0
        self.dependency_file: str | None = None
        self.show_warnings = True
        self.show: str | None = None
        self.settings: dict[str, Any] = {
            "include_dirs": [],
            "symbols": {},
            "preprocessor_arguments": [],
            "debug_prefix_map": {},
        }

    def options(self) -> Options:
        if self.settings.get("machine") in ("la32", "la32r"):
            self.settings.setdefault("abi", "ilp32d")
        return Options(**self.settings)


Action = Callable[[Request, str], object]


class Option(NamedTuple):
    """`value` names the argument, if one is needed. Hidden options have no `help`."""

    names: str
    action: Action
    help: str = ""
    value: str = ""


def _set(name: str, fixed: object) -> Action:
    return lambda request, _: request.settings.update({name: fixed})


def _store(name: str, fixed: object = ...) -> Action:
    return lambda request, value: setattr(request, name, value if fixed is ... else fixed)


def _choose(name: str, choices: dict[str, Any]) -> Action:
    def action(request: Request, value: str) -> None:
        if value not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        request.settings[name] = choices[value]

    return action


def _same(*choices: str) -> dict[str, str]:
    return dict(zip(choices, choices, strict=True))


def _define_symbol(request: Request, definition: str) -> None:
    name, _, text = definition.partition("=")
    try:
        value = int(text, 8 if text.lstrip("+-").startswith("0") and text.lstrip("+-").isdecimal() else 0)
    except ValueError:
        raise ValueError("expected NAME=NUMBER") from None
    if not name or "\0" in name or value.bit_length() > 64:
        raise ValueError("expected a name, and a number of up to 64 bits")
    request.settings["symbols"][name] = value


def _map_prefix(request: Request, mapping: str) -> None:
    old, equals, new = mapping.partition("=")
    if not equals:
        raise ValueError("expected OLD=NEW")
    request.settings["debug_prefix_map"][old] = new


def _set_jobs(request: Request, count: str) -> None:
    if not count.isdecimal() or len(count) > 4:
        raise ValueError("expected a number")
    request.jobs = int(count)


def _for_preprocessor(flag: str) -> Action:
    return lambda request, value: request.settings["preprocessor_arguments"].append(flag + value)


def _dwarf(version: int) -> Action:
    return lambda request, _: request.settings.update(debug=True, dwarf_version=version)


def _nothing(request: Request, value: str) -> None:
    """The option cannot change what this assembler writes."""


OPTIONS = (
    Option("o", _store("output"), "Write the object here (default: a.out)", "FILE"),
    Option("out-dir", _store("out_dir"), "Assemble each source on its own, to DIR/NAME.o", "DIR"),
    Option("jobs j", _set_jobs, "With --out-dir: processes to use (default: one a core)", "N"),
    Option("mrelax", _set("relax", True), "Mark code for linker relaxation (default)"),
    Option("mno-relax", _set("relax", False), "Leave it unmarked"),
    Option(
        "mabi",
        _choose("abi", _same(*ABI_FLAGS) | {"lp64": "lp64d"}),
        "lp64d (default), lp64f, lp64s, ilp32d, ilp32f or ilp32s",
        "ABI",
    ),
    Option(
        "march", _choose("machine", _MACHINES), "Refuse what this machine lacks: la64, la32 or la32r", "NAME"
    ),
    Option(
        "align-encoding",
        _choose("align_encoding", _same(*ALIGN_ENCODINGS)),
        "plain (default), or packed to give every R_LARCH_ALIGN a symbol",
        "FORM",
    ),
    Option("mla-global-with-pcrel", _set("la_global", "pcrel"), "Make la.global and la mean la.pcrel"),
    Option("mla-global-with-abs", _set("la_global", "abs"), "Make them mean la.abs"),
    Option("mla-local-with-abs", _set("la_local", "abs"), "Make la.local mean la.abs"),
    Option(
        "I",
        lambda request, folder: request.settings["include_dirs"].append(folder),
        "Search here for .include, .incbin and #include",
        "DIR",
    ),
    Option("defsym", _define_symbol, "Define a symbol", "NAME=NUMBER"),
    Option("D", _for_preprocessor("-D"), "Define a preprocessor macro for .S files", "NAME[=TEXT]"),
    Option("U", _for_preprocessor("-U"), "Undefine one", "NAME"),
    Option("g gen-debug", _set("debug", True), "Describe the source's lines, unless it has .loc directives"),
    Option("gdwarf-5", _dwarf(5), "The same, in DWARF 5; also --gdwarf-2, -3 and -4"),
    Option("gdwarf-4", _dwarf(4)),
    Option("gdwarf-3", _dwarf(3)),
    Option("gdwarf-2 gdwarf2", _dwarf(2)),
    Option("debug-prefix-map fdebug-prefix-map", _map_prefix, "Rewrite paths in debug data", "OLD=NEW"),
    Option(
        "compress-debug-sections",
        _choose("compress_debug_sections", _same(*COMPRESSIONS) | {"": "zlib", "zlib-gabi": "zlib"}),
        "none (default), zlib or zstd",
        "[METHOD]",
    ),
    Option("nocompress-debug-sections", _set("compress_debug_sections", "none")),
    Option("noexecstack", _set("executable_stack", False), "Note that the stack need not be executable"),
    Option("execstack", _set("executable_stack", True), "Note that it must be"),
    Option("keep-locals L", _set("keep_locals", True), "List .L labels in the symbol table"),
    Option("MD", _store("dependency_file"), "Write a make rule that names the files read", "FILE"),
    Option("fatal-warnings", _set("fatal_warnings", True), "Treat warnings as errors"),
    Option("no-fatal-warnings", _set("fatal_warnings", False)),
    Option("no-warn W", _store("show_warnings", False), "Show no warnings"),
    Option("warn", _store("show_warnings", True)),
    Option("v", _store("show", "banner"), "Print the version, and go on"),
    Option("version", _store("show", "version"), "Print the version"),
    Option("help h", _store("show", "help"), "Show this message"),
    Option("target-help", _store("show", "help")),
    # Every extension is always accepted, since code often chooses among them at run time.
    Option("mfpu msimd mtune mcmodel size-check", _nothing, value="VALUE"),
    Option("mlsx mlasx mlvz mlbt mthin-add-sub mignore-start-align", _nothing),
    Option("traditional-format no-pad-sections reduce-memory-overheads w X Qy Qn", _nothing),
)
_BY_NAME = {name: option for option in OPTIONS for name in option.names.split()}


def parse(arguments: list[str]) -> Request:
    request, words = Request(), iter(arguments)
    for word in words:
        if word == "--":
            request.sources += list(words) or ["-"]
        elif word == "-" or not word.startswith("-"):
            request.sources.append(word)
        else:
            option, value = _read_option(word, words)
            try:
                option.action(request, value)
            except ValueError as cause:
                raise click.UsageError(f"bad value {value!r} for {word.partition('=')[0]}: {cause}") from None
    return request


def _read_option(word: str, following: Iterator[str]) -> tuple[Option, str]:
    """As in GNU as, a long option takes one dash or two, and a short one's value may be joined to it."""
    name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
    if (
        (name not in _BY_NAME or len(name) == 1)
        and len(word) > 2
        and word[1] in _BY_NAME
        and _BY_NAME[word[1]].value
    ):
        return _BY_NAME[word[1]], word[2:]
    option = _BY_NAME.get(name)
    if option is None:
        from larch_relax.assembler.problems import suggestion

        hint = suggestion(word.partition("=")[0], map(_spelling, _BY_NAME))
        raise click.UsageError(f"unknown option {word!r}{hint}")
    if equals and not option.value:
        raise click.UsageError(f"{_spelling(name)} takes no value")
    if option.value and not equals and not option.value.startswith("["):
        given = next(following, None)
        if given is None:
            raise click.UsageError(f"{word} needs a value: {option.value}")
        return option, given
    return option, value


def _spelling(name: str) -> str:
    return ("-" if len(name) == 1 or name.startswith("m") else "--") + name


def spellings() -> list[str]:
    return [_spelling(name) for option in OPTIONS if option.help for name in option.names.split()]


def help_rows() -> list[tuple[str, str]]:
    rows = []
    for option in OPTIONS:
        if option.help:
            names = ", ".join(
                _spelling(name) for name in option.names.split() if not name.startswith("fdebug")
            )
            joint = " " if len(option.names.split()[-1]) == 1 else "="
            rows.append((names + (joint + option.value if option.value else ""), option.help))
    return [*rows, ("@FILE", "Read more arguments from FILE")]


def object_names(sources: list[str], folder: str) -> list[str]:
    sources_by_output: dict[str, str] = {}
    for source in sources:
        output = os.path.join(folder, os.path.splitext(os.path.basename(source))[0] + ".o")
        if output in sources_by_output:
            raise click.UsageError(f"{sources_by_output[output]!r} and {source!r} would both make {output!r}")
        sources_by_output[output] = source
    return list(sources_by_output)
