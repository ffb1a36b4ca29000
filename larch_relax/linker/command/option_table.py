"""One row per option of `link`, in GNU ld's spelling. It drives parsing and the help."""

import re
from collections.abc import Callable
from typing import NamedTuple

from larch_relax.linker.command.options import (
    Input,
    InputFile,
    InputGroup,
    InputMode,
    Options,
    ScriptFile,
    SymbolDefinition,
)

MAX_PAGE_SIZE = 1 << 30
MAX_GROUP_NESTING = 32
OUTPUT_FORMATS = ("elf64-loongarch", "elf32-loongarch", "binary", "ihex", "hex", "coe")


class Parse:
    """The options so far, and the state that later arguments depend on."""

    def __init__(self) -> None:
        self.options = Options()
        self.mode = InputMode()
        self.saved_modes: list[InputMode] = []
        self.open_groups: list[list[Input]] = [self.options.inputs]

    def add_input(self, item: Input) -> None:
        self.open_groups[-1].append(item)


Action = Callable[[Parse, str], None]
"""Raises ValueError, with the cause, for a bad value."""


class Option(NamedTuple):
    """`names` are without dashes. A `value` in brackets is optional, and only given after `=`."""

    names: str
    value: str
    action: Action
    help: str


def _set(**values: object) -> Action:
    return lambda parse, _: vars(parse.options).update(values)


def _store(name: str, convert: Callable[[str], object] = str) -> Action:
    return lambda parse, value: setattr(parse.options, name, convert(value))


def _append(name: str) -> Action:
    return lambda parse, value: getattr(parse.options, name).append(value)


def _mode(**changes: bool) -> Action:
    return lambda parse, _: setattr(parse, "mode", parse.mode._replace(**changes))


def _no_effect(parse: Parse, value: str) -> None:
    pass


def _one_of(*choices: str, default: str = "") -> Callable[[str], str | None]:
    def convert(value: str) -> str | None:
        value = value or default
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return None if value == "none" else value

    return convert


def _number(text: str, base: int = 0) -> int:
    try:
        value = int(text, base)
    except ValueError:
        raise ValueError(f"expected a {'hexadecimal ' if base == 16 else ''}number") from None
    if not 0 <= value < 1 << 64:
        raise ValueError("expected an unsigned 64-bit number")
    return value


def _address(text: str) -> int:
    return _number(text, 16)


def _page_size(text: str) -> int:
    size = _number(text)
    if size.bit_count() != 1 or size > MAX_PAGE_SIZE:
        raise ValueError(f"expected a power of two up to {MAX_PAGE_SIZE:#x}")
    return size


def _build_id(style: str) -> str | None:
    if re.fullmatch("0[xX]([0-9a-fA-F]{2}[-:]?)+", style):
        return "0x" + re.sub("[-:]", "", style[2:])
    return _one_of("sha1", "md5", "fast", "tree", "uuid", "none", default="sha1")(style)


def _emulation(name: str) -> int:
    return 64 if _one_of("elf64loongarch", "elf32loongarch")(name) == "elf64loongarch" else 32


def _start_of(section: str) -> Action:
    return lambda parse, value: parse.options.section_starts.update({section: _address(value)})


def _section_start(parse: Parse, value: str) -> None:
    section, equals, address = value.rpartition("=")
    if not equals:
        raise ValueError("expected SECTION=ADDRESS")
    _start_of(section)(parse, address)


def _add_library(parse: Parse, name: str) -> None:
    parse.add_input(InputFile(name, parse.mode, is_library=True))


def _input_format(parse: Parse, name: str) -> None:
    _one_of(*OUTPUT_FORMATS[:3], "default", "elf")(name)
    _mode(raw_binary=name == "binary")(parse, name)


def _start_group(parse: Parse, _: str) -> None:
    if len(parse.open_groups) > MAX_GROUP_NESTING:
        raise ValueError(f"groups nest deeper than {MAX_GROUP_NESTING}")
    group = InputGroup([])
    parse.add_input(group)
    parse.open_groups.append(group.files)


def _end_group(parse: Parse, _: str) -> None:
    if len(parse.open_groups) == 1:
        raise ValueError("no group is open")
    parse.open_groups.pop()


def _pop_state(parse: Parse, _: str) -> None:
    if not parse.saved_modes:
        raise ValueError("no --push-state comes before it")
    parse.mode = parse.saved_modes.pop()


def _unresolved_symbols(parse: Parse, method: str) -> None:
    _one_of("ignore-all", "report-all", "ignore-in-object-files", "ignore-in-shared-libs")(method)
    parse.options.allow_undefined = method in ("ignore-all", "ignore-in-object-files")
    parse.options.allow_shlib_undefined = method in ("ignore-all", "ignore-in-shared-libs")


def _unpaged(*, writable_text: bool) -> Action:
    def action(parse: Parse, value: str) -> None:
        _set(paged=False, writable_text=writable_text)(parse, value)
        _mode(static=True)(parse, value)

    return action


def _dynamic_flag(name: str) -> Action:
    return lambda parse, _: parse.options.dynamic_flags.append(name)


def _keyword(parse: Parse, text: str) -> None:
    name, equals, value = text.partition("=")
    for keyword in KEYWORDS:
        if name in keyword.names.split() and bool(equals) == bool(keyword.value):
            keyword.action(parse, value)
            return
    raise ValueError("unknown keyword")


_compression = _one_of("none", "zlib", "zlib-gabi", "zstd")
_orphans = _one_of("place", "warn", "error", "discard")
_common_order = _one_of("ascending", "descending", default="descending")

# fmt: off
OPTIONS = {
    "Output": [
        Option("o output", "FILE", _store("output"), "Write FILE (default: a.out)"),
        Option("oformat", "FORMAT", _store("output_format", _one_of(*OUTPUT_FORMATS)),
               "Write binary, ihex, hex (a word a line) or coe instead of ELF"),
        Option("m", "EMULATION", _store("bits", _emulation), "Require elf64loongarch or elf32loongarch"),
        Option("e entry", "SYMBOL", _store("entry"), "Start at SYMBOL, or at an address"),
        Option("r i relocatable Ur", "", _set(relocatable=True), "Write an object, to be linked again"),
        Option("shared Bshareable", "", _set(shared=True, pie=False), "Write a shared library"),
        Option("pie pic-executable", "", _set(pie=True, shared=False),
               "Write a position-independent program"),
        Option("no-pie", "", _set(pie=False), "Write a program for a fixed address (default)"),
        Option("q emit-relocs", "", _set(emit_relocs=True),
               "Keep the relocations that hold after relaxation"),
        Option("s strip-all", "", _set(strip_all=True, strip_debug=True), "Leave out symbols and debug data"),
        Option("S strip-debug", "", _set(strip_debug=True), "Leave out debug data"),
        Option("x discard-all", "", _set(discard="all"), "Leave out local symbols"),
        Option("X discard-locals", "", _set(discard="labels"), "Leave out .L symbols (default)"),
        Option("discard-none", "", _set(discard="none"), "Keep every local symbol"),
        Option("compress-debug-sections", "TYPE", _store("compress_debug", _compression),
               "Compress debug data: none, zlib or zstd"),
        Option("build-id", "[STYLE]", _store("build_id", _build_id),
               "Add an id: sha1, md5, uuid, 0xHEX, none"),
        Option("eh-frame-hdr", "", _set(eh_frame_hdr=True), "Add the unwinder's search table"),
        Option("no-eh-frame-hdr", "", _set(eh_frame_hdr=False), "Do not add it (default)"),
        Option("z", "KEYWORD", _keyword, "See the keywords below"),
    ],
    "Relaxation": [
        Option("relax", "", _set(relax=True), "Shorten code (default)"),
        Option("no-relax", "", _set(relax=False), "Only delete surplus alignment NOPs"),
        Option("report", "FILE", _append("reports"),
               "Explain every site in FILE.html, FILE.json or - (summary)"),
    ],
    "Inputs": [
        Option("l library", "NAME", _add_library, "Link libNAME.so or libNAME.a; with :NAME, that file"),
        Option("L library-path", "DIR", _append("library_paths"), "Search DIR for libraries and scripts"),
        Option("sysroot", "DIR", _store("sysroot"), "The root of paths that start with ="),
        Option("nostdlib", "", _set(default_search_paths=False), "Search only the -L folders"),
        Option("Bstatic static dn non_shared", "", _mode(static=True), "From here, take only archives"),
        Option("Bdynamic dy call_shared", "", _mode(static=False), "From here, prefer shared libraries"),
        Option("whole-archive", "", _mode(whole_archive=True), "From here, take every member of an archive"),
        Option("no-whole-archive", "", _mode(whole_archive=False), "From here, take only the members needed"),
        Option("as-needed", "", _mode(as_needed=True), "From here, need only the shared libraries used"),
        Option("no-as-needed", "", _mode(as_needed=False), "From here, need every shared library"),
        Option("b format", "FORMAT", _input_format, "From here, read files as binary data, or as default"),
        Option("push-state", "", lambda parse, _: parse.saved_modes.append(parse.mode), "Save those modes"),
        Option("pop-state", "", _pop_state, "Restore them"),
        Option("( start-group", "", _start_group, "Search the archives up to --end-group repeatedly"),
        Option(") end-group", "", _end_group, "End the group"),
    ],
    "Symbols": [
        Option("u undefined", "SYMBOL", _append("undefined"), "Take SYMBOL from an archive, and keep it"),
        Option("require-defined", "SYMBOL", _append("required"), "The same, and fail without it"),
        Option("defsym", "SYMBOL=EXPRESSION", lambda parse, text: parse.add_input(SymbolDefinition(text)),
               "Define SYMBOL"),
        Option("wrap", "SYMBOL", _append("wrapped"), "Send SYMBOL to __wrap_SYMBOL, and __real_SYMBOL to it"),
        Option("allow-multiple-definition", "", _set(multiple_definitions=True),
               "Let the first definition win"),
        Option("d dc dp", "", _set(define_common=True), "Give space to common symbols under -r"),
        Option("no-undefined", "", _set(allow_undefined=False),
               "Refuse undefined symbols in a shared library"),
        Option("allow-shlib-undefined", "", _set(allow_shlib_undefined=True),
               "Let input libraries lack symbols"),
        Option("no-allow-shlib-undefined", "", _set(allow_shlib_undefined=False),
               "Do not (default for programs)"),
        Option("unresolved-symbols", "METHOD", _unresolved_symbols,
               "report-all, ignore-all, ignore-in-object-files or ignore-in-shared-libs"),
        Option("warn-unresolved-symbols", "", _set(warn_unresolved=True), "Only warn of undefined symbols"),
        Option("error-unresolved-symbols", "", _set(warn_unresolved=False), "Fail on them (default)"),
        Option("warn-common", "", _set(warn_common=True), "Warn when common symbols are merged"),
    ],
    "Layout": [
        Option("T script", "FILE", lambda parse, name: parse.add_input(ScriptFile(name, parse.mode)),
               "Read a linker script"),
        Option("Ttext", "ADDRESS", _start_of(".text"), "Place .text"),
        Option("Tdata", "ADDRESS", _start_of(".data"), "Place .data"),
        Option("Tbss", "ADDRESS", _start_of(".bss"), "Place .bss"),
        Option("section-start", "SECTION=ADDRESS", _section_start, "Place SECTION"),
        Option("Ttext-segment image-base", "ADDRESS", _store("image_base", _address),
               "Place the first segment"),
        Option("gc-sections", "", _set(gc_sections=True), "Drop sections that nothing reaches"),
        Option("no-gc-sections", "", _set(gc_sections=False), "Keep them (default)"),
        Option("orphan-handling", "MODE", _store("orphan_handling", _orphans),
               "For sections that the script omits: place, warn, error or discard"),
        Option("sort-section", "KEY", _store("sort_section", _one_of("name", "alignment")),
               "Sort what wildcards match by name or alignment"),
        Option("sort-common", "[ORDER]", _store("sort_common", _common_order),
               "Sort common symbols by alignment"),
        Option("n nmagic", "", _unpaged(writable_text=False), "Do not align segments to pages"),
        Option("N omagic", "", _unpaged(writable_text=True), "The same, and make code writable"),
        Option("check-sections", "", _set(check_sections=True), "Refuse overlapping sections (default)"),
        Option("no-check-sections", "", _set(check_sections=False), "Allow them"),
    ],
    "Dynamic linking": [
        Option("I dynamic-linker", "PATH", _store("interpreter"), "Name the program's loader"),
        Option("no-dynamic-linker", "", _set(no_interpreter=True), "Name none, as for a static PIE"),
        Option("h soname", "NAME", _store("soname"), "Name the shared library"),
        Option("rpath R", "DIR", _append("run_paths"), "Have the loader search DIR"),
        Option("enable-new-dtags", "", _set(new_dtags=True), "Record -rpath as DT_RUNPATH (default)"),
        Option("disable-new-dtags", "", _set(new_dtags=False), "Record it as DT_RPATH"),
        Option("hash-style", "STYLE", _store("hash_style", _one_of("sysv", "gnu", "both")),
               "sysv, gnu or both"),
        Option("E export-dynamic", "", _set(export_dynamic=True), "Export all of a program's global symbols"),
        Option("no-export-dynamic", "", _set(export_dynamic=False),
               "Export only what libraries use (default)"),
        Option("export-dynamic-symbol", "GLOB", _append("exported_patterns"), "Export the matching symbols"),
        Option("dynamic-list", "FILE", _append("dynamic_lists"),
               "Export these; in a library, bind the others"),
        Option("exclude-libs", "LIBS", _append("excluded_libraries"),
               "Export nothing of these archives, or ALL"),
        Option("version-script", "FILE", _append("version_scripts"), "Give symbols versions, or hide them"),
        Option("no-undefined-version", "", _set(undefined_versions=False),
               "Refuse its names that are undefined"),
        Option("undefined-version", "", _set(undefined_versions=True), "Allow them (default)"),
        Option("Bsymbolic", "", _set(symbolic="all"), "Bind a library's references to its own definitions"),
        Option("Bsymbolic-functions", "", _set(symbolic="functions"), "The same, for functions"),
        Option("Bno-symbolic", "", _set(symbolic=None), "Let them be preempted (default)"),
        Option("init", "SYMBOL", _store("init"), "Call SYMBOL on loading"),
        Option("fini", "SYMBOL", _store("fini"), "Call SYMBOL on unloading"),
    ],
    "Messages": [
        Option("Map", "FILE", _store("map_file"), "Write a link map"),
        Option("M print-map", "", _set(map_file="-"), "Print it"),
        Option("dependency-file", "FILE", _store("dependency_file"), "Write the files read as a make rule"),
        Option("print-gc-sections", "", _set(print_gc_sections=True), "List the sections dropped"),
        Option("no-print-gc-sections", "", _set(print_gc_sections=False), "Do not (default)"),
        Option("print-memory-usage", "", _set(print_memory_usage=True),
               "Show how full each MEMORY region is"),
        Option("t trace", "", _set(trace=True), "List the files linked"),
        Option("fatal-warnings", "", _set(fatal_warnings=True), "Fail on a warning"),
        Option("no-fatal-warnings", "", _set(fatal_warnings=False), "Do not (default)"),
        Option("verbose", "", _set(show_version=True, verbose=True),
               "Show the version and the default script"),
        Option("v V", "", _set(show_version=True), "Show the version, and go on"),
        Option("version", "", _set(show_version=True, version_only=True), "Show the version"),
        Option("help", "", _set(show_help=True), "Show this help"),
    ],
    "Accepted, since they cannot change what a program does": [
        Option("plugin plugin-opt", "VALUE", _no_effect, "There is no LTO; objects that need it are refused"),
        Option("O thread-count", "NUMBER", _no_effect, "Tuning"),
        Option("rpath-link", "DIR", _no_effect, "The libraries that a library needs are not opened"),
        Option("threads color-diagnostics demangle", "[VALUE]", _no_effect, ""),
        Option("EL g no-threads no-demangle no-color-diagnostics no-keep-memory", "", _no_effect, ""),
        Option("no-copy-dt-needed-entries no-add-needed warn-once no-warn-mismatch", "", _no_effect, ""),
        Option("no-warn-rwx-segments no-warn-execstack no-warn-search-mismatch", "", _no_effect, ""),
    ],
}

KEYWORDS = [
    Option("max-page-size", "SIZE", _store("max_page_size", _page_size), "Align segments to SIZE (0x10000)"),
    Option("common-page-size", "SIZE", _store("common_page_size", _page_size), "COMMONPAGESIZE (0x4000)"),
    Option("execstack", "", _set(executable_stack=True), "Ask for an executable stack"),
    Option("noexecstack", "", _set(executable_stack=False), "Do not, whatever the inputs say"),
    Option("stack-size", "SIZE", _store("stack_size", _number), "Record the stack's size"),
    Option("relro", "", _set(relro=True), "Protect relocated data after loading (default)"),
    Option("norelro", "", _set(relro=False), "Do not"),
    Option("now", "", _set(bind_now=True), "Bind functions on loading"),
    Option("lazy", "", _set(bind_now=False), "Bind each at its first call (default)"),
    Option("defs", "", _set(allow_undefined=False), "As --no-undefined"),
    Option("undefs", "", _set(allow_undefined=True), "Allow undefined symbols"),
    Option("muldefs", "", _set(multiple_definitions=True), "As --allow-multiple-definition"),
    Option("pack-relative-relocs", "", _set(pack_relative_relocs=True),
           "Write relative relocations as DT_RELR"),
    Option("nopack-relative-relocs", "", _set(pack_relative_relocs=False), "Do not (default)"),
    Option("text", "", _set(text_relocations=False),
           "Refuse dynamic relocations in read-only data (default)"),
    Option("notext textoff", "", _set(text_relocations=True), "Allow them"),
    Option("nocopyreloc", "", _set(copy_relocations=False), "Refuse copy relocations"),
    Option("origin", "", _dynamic_flag("ORIGIN"), "Set DF_1_ORIGIN"),
    Option("nodelete", "", _dynamic_flag("NODELETE"), "Set DF_1_NODELETE"),
    Option("nodlopen", "", _dynamic_flag("NOOPEN"), "Set DF_1_NOOPEN"),
    Option("initfirst", "", _dynamic_flag("INITFIRST"), "Set DF_1_INITFIRST"),
    Option("interpose", "", _dynamic_flag("INTERPOSE"), "Set DF_1_INTERPOSE"),
    Option("global", "", _dynamic_flag("GLOBAL"), "Set DF_1_GLOBAL"),
    Option("nodefaultlib", "", _dynamic_flag("NODEFLIB"), "Set DF_1_NODEFLIB"),
    Option("combreloc nocombreloc separate-code noseparate-code nostart-stop-gc", "", _no_effect,
           "No effect"),
]
# fmt: on
