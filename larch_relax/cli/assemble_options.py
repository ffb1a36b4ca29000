"""GNU as's command line, as one table that also prints the help."""

import os
import re
from collections.abc import Callable
from typing import Any

from larch_relax.assembler.options import (
    ABI_FLAGS,
    ALIGN_ENCODINGS,
    CIE_VERSIONS,
    COMPRESSIONS,
    LISTING_LETTERS,
    MULTIBYTE_HANDLINGS,
    SIZE_CHECKS,
    Listing,
    Options,
    listing_parts,
)
from larch_relax.gnu_options import Option, OptionError, OptionTable

_MACHINES = {
    **dict.fromkeys(
        ("loongarch64", "la64", "la64v1.0", "la64v1.1", "la264", "la364", "la464", "la664"), "la64"
    ),
    **dict.fromkeys(("la32", "la32s", "la32v1.0"), "la32"),
    **dict.fromkeys(("la32r", "la32rv1.0", "loongarch32r"), "la32r"),
    **dict.fromkeys(("loongarch32", "native", "abi-default"), None),
}
# Plain ilp32 is the spelling of Loongson's toolchain for LA32R, which passes no argument in a float register.
_ABIS = {abi: abi for abi in ABI_FLAGS} | {"lp64": "lp64d", "ilp32": "ilp32s"}
_OBSOLETE = {"zlib-gnu": ".zdebug sections are obsolete, so use zlib"}
_YES_OR_NO = {"no": False, "yes": True}


class Request:
    """What the command line asks for."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self.output: str | None = None
        self.out_dir: str | None = None
        self.jobs = 0
        self.dependency_file: str | None = None
        self.only_preprocess = False
        self.text_form = "marked"
        self.listing_letters: str | None = None
        self.listing_file = "-"
        self.listing_sizes: dict[str, int] = {}
        self.show_warnings = True
        self.show_notes = True
        self.show_statistics = False
        self.show: str | None = None
        self.default_abi = "lp64d"
        self.settings: dict[str, Any] = {
            "include_dirs": [],
            "symbols": {},
            "preprocessor_arguments": [],
            "debug_prefix_map": {},
        }

    def options(self) -> Options:
        options = Options(**{"abi": self.default_abi, **self.settings})
        if self.listing_letters is None:
            return options
        sizes = {"further_words": self.listing_sizes.get("first_words", 1), **self.listing_sizes}
        return options._replace(listing=Listing(listing_parts(self.listing_letters), **sizes))


Action = Callable[[Request, str], object]


def _set(name: str, fixed: object) -> Action:
    return lambda request, _: request.settings.update({name: fixed})


def _store(name: str, fixed: object = ...) -> Action:
    return lambda request, value: setattr(request, name, value if fixed is ... else fixed)


def _choose(name: str, choices: dict[str, Any]) -> Action:
    def action(request: Request, value: str) -> None:
        if value not in choices:
            raise ValueError(_OBSOLETE.get(value) or f"choose from {', '.join(filter(None, choices))}")
        request.settings[name] = choices[value]

    return action


def _set_machine(request: Request, name: str) -> None:
    _choose("machine", _MACHINES)(request, name)
    request.default_abi = "ilp32s" if name == "loongarch32r" else "ilp32d" if "32" in name else "lp64d"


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
    # In GNU as, the first definition holds.
    request.settings["symbols"].setdefault(name, value)


def _map_prefix(request: Request, mapping: str) -> None:
    old, equals, new = mapping.partition("=")
    if not equals:
        raise ValueError("expected OLD=NEW")
    request.settings["debug_prefix_map"][old] = new


def _count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or len(text) > 4 or int(text) < least:
        raise ValueError(f"expected a number from {least} to 9999")
    return int(text)


def _set_jobs(request: Request, count: str) -> None:
    request.jobs = _count(count)


def _list(request: Request, value: str) -> None:
    letters, equals, file = value.partition("=")
    if letters.strip(LISTING_LETTERS) or (equals and not file):
        raise ValueError(f"expected some of the letters {LISTING_LETTERS}, and then =FILE or nothing")
    request.listing_letters = (request.listing_letters or "") + letters
    request.listing_file = file or request.listing_file


def _listing_size(name: str, least: int) -> Action:
    return lambda request, value: request.listing_sizes.update({name: _count(value, least)})


def _for_preprocessor(flag: str) -> Action:
    return lambda request, value: request.settings["preprocessor_arguments"].append(flag + value)


def _dwarf(version: int) -> Action:
    return lambda request, _: request.settings.update(debug=True, dwarf_version=version)


def _warnings(shown: bool, fatal: bool) -> Action:
    """Of -W, --warn and --fatal-warnings, the last one holds."""

    def action(request: Request, value: str) -> None:
        request.show_warnings, request.settings["fatal_warnings"] = shown, fatal

    return action


def _global_with_abs(request: Request, value: str) -> None:
    """-mla-global-with-pcrel outranks it, in either order."""
    request.settings.setdefault("la_global", "abs")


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
        _choose("abi", _ABIS),
        "lp64d (default), lp64f, lp64s, ilp32d, ilp32f or ilp32s",
    ),
    Option("march", "NAME", _set_machine, "Refuse what this machine lacks: la64, la32 or la32r"),
    Option(
        "align-encoding",
        "FORM",
        _choose("align_encoding", _same(*ALIGN_ENCODINGS)),
        "plain (default), or packed to give every R_LARCH_ALIGN a symbol",
    ),
    Option("mla-global-with-pcrel", "", _set("la_global", "pcrel"), "Make la.global and la mean la.pcrel"),
    Option(
        "mla-global-with-abs",
        "",
        _global_with_abs,
        "Make them mean la.abs, and reach GOT slots by absolute addresses",
    ),
    Option("mla-local-with-abs", "", _set("la_local", "abs"), "Make la.local mean la.abs"),
    Option(
        "mthin-add-sub", "", _set("thin_add_sub", True), "Prefer R_LARCH_32_PCREL and 64_PCREL to ADD and SUB"
    ),
    Option(
        "mignore-start-align", "", _set("ignore_start_align", True), "Put no NOPs at the start of a section"
    ),
    Option("alternate", "", _set("alternate", True), "Start as if after .altmacro"),
    Option(
        "sectname-subst",
        "",
        _set("section_name_substitution", True),
        "In .section, make %S the present section's name",
    ),
    Option("R", "", _set("data_in_text", True), "Put .data at the end of .text"),
    Option(
        "I",
        "DIR",
        lambda request, folder: request.settings["include_dirs"].append(folder),
        "Search here for .include, .incbin and #include",
    ),
    Option("defsym", "NAME=NUMBER", _define_symbol, "Define a symbol"),
    Option("D", "NAME[=TEXT]", _for_preprocessor("-D"), "Define a preprocessor macro for .S files"),
    Option("U", "NAME", _for_preprocessor("-U"), "Undefine one"),
    Option("include", "FILE", _for_preprocessor("-include"), "Start each .S file as if it had this #include"),
    Option(
        "x",
        "LANGUAGE",
        _choose("preprocess", {"assembler-with-cpp": True, "assembler": False, "none": None}),
        "assembler-with-cpp or assembler: preprocess all sources or none, whatever their names",
    ),
    Option(
        "E", "", _store("only_preprocess", True), "Only preprocess, to standard output unless -o is given"
    ),
    Option("P", "", _store("text_form", "plain"), "With -E: leave out the line markers"),
    Option("dM", "", _store("text_form", "macros"), "With -E: print the macros' definitions instead"),
    Option(
        "g gen-debug", "", _set("debug", True), "Describe the source's lines, unless it has .loc directives"
    ),
    Option("gdwarf-5", "", _dwarf(5), "The same, in DWARF 5; also --gdwarf-2, -3 and -4"),
    Option(
        "gdwarf-cie-version",
        "N",
        _choose("cie_version", {str(version): version for version in CIE_VERSIONS}),
        "Of unwind tables: 1 (default), 3 or 4",
    ),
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
    Option(
        "strip-local-absolute", "", _set("strip_local_absolute", True), "Leave out local names of numbers"
    ),
    Option(
        "elf-stt-common",
        "no|yes",
        _choose("stt_common", _YES_OR_NO),
        "Give common symbols the type STT_COMMON",
    ),
    Option(
        "generate-missing-build-notes",
        "no|yes",
        _choose("build_notes", _YES_OR_NO),
        "Write .gnu.build.attributes if the source has none",
    ),
    Option(
        "size-check",
        "LEVEL",
        _choose("size_check", _same(*SIZE_CHECKS)),
        "For a .size that is no number: error (default) or warning",
    ),
    Option(
        "multibyte-handling",
        "METHOD",
        _choose("multibyte", _same(*MULTIBYTE_HANDLINGS)),
        "For characters outside ASCII: allow (default), warn or warn-sym-only",
    ),
    Option(
        "a",
        "[cdghlmns][=FILE]",
        _list,
        "List the source with its bytes (l), a compiler's source (h), symbols (s), macro expansions (m) and "
        "the target (g); leave out false conditions (c), debug data (d) and page headings (n)",
    ),
    Option("al", "[FILE]", lambda request, file: _list(request, f"l={file}" if file else "l")),
    Option("listing-lhs-width", "N", _listing_size("first_words", 1), "Words of bytes beside a listed line"),
    Option("listing-lhs-width2", "N", _listing_size("further_words", 1), "And on the lines that continue it"),
    Option(
        "listing-cont-lines", "N", _listing_size("continued_lines", 0), "How many of those a directive gets"
    ),
    Option("listing-rhs-width", "N", _listing_size("source_width", 1), "Characters of source to list"),
    Option("MD", "FILE", _store("dependency_file"), "Write a make rule that names the files read"),
    Option("fatal-warnings", "", _warnings(True, True), "Treat warnings as errors"),
    Option("no-fatal-warnings", "", _set("fatal_warnings", False)),
    Option("W no-warn", "", _warnings(False, False), "Show no warnings"),
    Option("warn", "", _warnings(True, False)),
    Option("no-info", "", _store("show_notes", False), "Do not say which macros a message comes from"),
    Option("info", "", _store("show_notes", True)),
    Option("statistics", "", _store("show_statistics", True), "Print the time taken"),
    Option("dump-config", "", _store("show", "configuration"), "Print the target"),
    Option("v verbose", "", _store("show", "banner"), "Print the version, and go on"),
    Option("version", "", _store("show", "version"), "Print the version"),
    Option("h help", "", _store("show", "help"), "Show this message"),
    Option("target-help", "", _store("show", "help")),
    # Every extension is always accepted, since code often chooses among them at run time.
    Option("mfpu msimd mtune mcmodel hash-size", "VALUE", _nothing),
    Option("mlsx mlasx mlvz mlbt fpic fPIC fno-pic", "", _nothing),
    # What builds pass to a compiler along with a .S file.
    Option("c nostdinc nostdlib ffreestanding fno-builtin fno-pie", "", _nothing),
    Option("traditional-format no-pad-sections reduce-memory-overheads nocpp f J K w X Qy Qn", "", _nothing),
)
REFUSED = {
    "M mri": "the MRI syntax is for other processors",
    "Z": "an object is never written from a source with errors",
    "gstabs gstabs+": "stabs is obsolete, so use -g",
    "gsframe": "binutils 2.44 defines no SFrame for LoongArch",
    "gdwarf-sections": "the line table is always written as one section",
    "emulation": "there is only one target",
}
TABLE = OptionTable(
    OPTIONS,
    refused=REFUSED,
    short_first="o",
    one_dash=lambda name: (
        name in ("include", "dM")
        or (name.startswith(("m", "Q")) and name not in ("mri", "multibyte-handling"))
    ),
    clusters=True,
    is_short=lambda word: re.match(f"-a[{LISTING_LETTERS}]*(=|$)", word),
)


def parse(arguments: list[str]) -> Request:
    request = Request()
    TABLE.parse(request, arguments, request.sources.append)
    return request


def object_names(sources: list[str], folder: str) -> list[str]:
    sources_by_output: dict[str, str] = {}
    for source in sources:
        output = os.path.join(folder, os.path.splitext(os.path.basename(source))[0] + ".o")
        if output in sources_by_output:
            raise OptionError(f"{sources_by_output[output]!r} and {source!r} would both make {output!r}")
        sources_by_output[output] = source
    return list(sources_by_output)
