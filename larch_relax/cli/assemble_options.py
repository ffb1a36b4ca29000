"""GNU as's command line, as one table that also prints the help."""

import os
from collections.abc import Callable
from typing import Any

import click

from larch_relax.assembler.options import ABI_FLAGS, ALIGN_ENCODINGS, COMPRESSIONS, Options
from larch_relax.errors import printable
from larch_relax.gnu_options import Option, OptionError, OptionTable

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


OPTIONS: tuple[Option[Request], ...] = (
    Option("o", "FILE", _store("output"), "Write the object here (default: a.out)"),
    Option("out-dir", "DIR", _store("out_dir"), "Assemble each source on its own, to DIR/NAME.o"),
    Option("j jobs", "N", _set_jobs, "With --out-dir: processes to use (default: one a core)"),
    Option("mrelax", "", _set("relax", True), "Mark code for linker relaxation (default)"),
    Option("mno-relax", "", _set("relax", False), "Leave it unmarked"),
    Option(
        "mabi",
        "ABI",
        _choose("abi", _same(*ABI_FLAGS) | {"lp64": "lp64d"}),
        "lp64d (default), lp64f, lp64s, ilp32d, ilp32f or ilp32s",
    ),
    Option(
        "march", "NAME", _choose("machine", _MACHINES), "Refuse what this machine lacks: la64, la32 or la32r"
    ),
    Option(
        "align-encoding",
        "FORM",
        _choose("align_encoding", _same(*ALIGN_ENCODINGS)),
        "plain (default), or packed to give every R_LARCH_ALIGN a symbol",
    ),
    Option("mla-global-with-pcrel", "", _set("la_global", "pcrel"), "Make la.global and la mean la.pcrel"),
    Option("mla-global-with-abs", "", _set("la_global", "abs"), "Make them mean la.abs"),
    Option("mla-local-with-abs", "", _set("la_local", "abs"), "Make la.local mean la.abs"),
    Option(
        "I",
        "DIR",
        lambda request, folder: request.settings["include_dirs"].append(folder),
        "Search here for .include, .incbin and #include",
    ),
    Option("defsym", "NAME=NUMBER", _define_symbol, "Define a symbol"),
    Option("D", "NAME[=TEXT]", _for_preprocessor("-D"), "Define a preprocessor macro for .S files"),
    Option("U", "NAME", _for_preprocessor("-U"), "Undefine one"),
    Option(
        "g gen-debug", "", _set("debug", True), "Describe the source's lines, unless it has .loc directives"
    ),
    Option("gdwarf-5", "", _dwarf(5), "The same, in DWARF 5; also --gdwarf-2, -3 and -4"),
    Option("gdwarf-4", "", _dwarf(4)),
    Option("gdwarf-3", "", _dwarf(3)),
    Option("gdwarf-2 gdwarf2", "", _dwarf(2)),
    Option("fdebug-prefix-map", "OLD=NEW", _map_prefix),
    Option("debug-prefix-map", "OLD=NEW", _map_prefix, "Rewrite paths in debug data"),
    Option(
        "compress-debug-sections",
        "[METHOD]",
        _choose("compress_debug_sections", _same(*COMPRESSIONS) | {"": "zlib", "zlib-gabi": "zlib"}),
        "none (default), zlib or zstd",
    ),
    Option("nocompress-debug-sections", "", _set("compress_debug_sections", "none")),
    Option("noexecstack", "", _set("executable_stack", False), "Note that the stack need not be executable"),
    Option("execstack", "", _set("executable_stack", True), "Note that it must be"),
    Option("L keep-locals", "", _set("keep_locals", True), "List .L labels in the symbol table"),
    Option("MD", "FILE", _store("dependency_file"), "Write a make rule that names the files read"),
    Option("fatal-warnings", "", _set("fatal_warnings", True), "Treat warnings as errors"),
    Option("no-fatal-warnings", "", _set("fatal_warnings", False)),
    Option("W no-warn", "", _store("show_warnings", False), "Show no warnings"),
    Option("warn", "", _store("show_warnings", True)),
    Option("v", "", _store("show", "banner"), "Print the version, and go on"),
    Option("version", "", _store("show", "version"), "Print the version"),
    Option("h help", "", _store("show", "help"), "Show this message"),
    Option("target-help", "", _store("show", "help")),
    # Every extension is always accepted, since code often chooses among them at run time.
    Option("mfpu msimd mtune mcmodel size-check", "VALUE", _nothing),
    Option("mlsx mlasx mlvz mlbt mthin-add-sub mignore-start-align", "", _nothing),
    Option("traditional-format no-pad-sections reduce-memory-overheads w X Qy Qn", "", _nothing),
)
TABLE = OptionTable(
    OPTIONS, short_first="o", one_dash=lambda name: name.startswith(("m", "Q")), clusters=True
)


def parse(arguments: list[str]) -> Request:
    request = Request()
    try:
        TABLE.parse(request, arguments, request.sources.append)
    except OptionError as cause:
        raise click.UsageError(printable(str(cause))) from None
    return request


def object_names(sources: list[str], folder: str) -> list[str]:
    sources_by_output: dict[str, str] = {}
    for source in sources:
        output = os.path.join(folder, os.path.splitext(os.path.basename(source))[0] + ".o")
        if output in sources_by_output:
            raise click.UsageError(f"{sources_by_output[output]!r} and {source!r} would both make {output!r}")
        sources_by_output[output] = source
    return list(sources_by_output)
