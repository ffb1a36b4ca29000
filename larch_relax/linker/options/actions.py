"""The actions of the option table, and the converters for the options' values."""

import os
import re
from collections.abc import Callable
from typing import Any

from larch_relax.elf import constants as elf
from larch_relax.files import decode_name
from larch_relax.images.options import FORMATS as IMAGE_FORMATS
from larch_relax.linker.options.lists import read_lines
from larch_relax.linker.options.model import Input, InputFile, InputGroup, InputMode, Options, SymbolsFile

MAX_PAGE_SIZE = 1 << 30
MAX_GROUP_NESTING = 32
MAX_SPARE_TAGS = 1 << 16
MAX_SPARE_SEGMENTS = 1 << 10
OUTPUT_FORMATS = ("elf64-loongarch", "elf32-loongarch", *IMAGE_FORMATS)
INPUT_FORMATS = ("elf64-loongarch", "elf32-loongarch", "binary", "default", "elf")
_VISIBILITIES = {
    "default": elf.STV_DEFAULT,
    "internal": elf.STV_INTERNAL,
    "hidden": elf.STV_HIDDEN,
    "protected": elf.STV_PROTECTED,
}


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


def assign(**values: object) -> Action:
    return lambda parse, _: vars(parse.options).update(values)


def store(name: str, convert: Callable[[str], object] = str) -> Action:
    return lambda parse, value: setattr(parse.options, name, convert(value))


def append(name: str, convert: Callable[[str], object] = str) -> Action:
    return lambda parse, value: getattr(parse.options, name).append(convert(value))


def set_mode(**changes: Any) -> Action:
    return lambda parse, _: setattr(parse, "mode", parse.mode._replace(**changes))


def no_effect(parse: Parse, value: str) -> None:
    pass


def one_of(*choices: str, default: str = "") -> Callable[[str], str | None]:
    def convert(value: str) -> str | None:
        value = value or default
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return None if value == "none" else value

    return convert


def number(text: str, base: int = 0) -> int:
    try:
        value = int(text, base)
    except ValueError:
        raise ValueError(f"expected a {'hexadecimal ' if base == 16 else ''}number") from None
    if not 0 <= value < 1 << 64:
        raise ValueError("expected an unsigned 64-bit number")
    return value


def address(text: str) -> int:
    return number(text, 16)


def page_size(text: str) -> int:
    size = number(text)
    if size.bit_count() != 1 or size > MAX_PAGE_SIZE:
        raise ValueError(f"expected a power of two up to {MAX_PAGE_SIZE:#x}")
    return size


def build_id(style: str) -> str | None:
    if re.fullmatch("0[xX]([0-9a-fA-F]{2}[-:]?)+", style):
        return "0x" + re.sub("[-:]", "", style[2:])
    return one_of("sha1", "sha256", "md5", "fast", "tree", "uuid", "none", default="sha1")(style)


def emulation(name: str) -> int:
    return 64 if one_of("elf64loongarch", "elf32loongarch")(name) == "elf64loongarch" else 32


def start_of(section: str) -> Action:
    return lambda parse, value: parse.options.section_starts.update({section: address(value)})


def segment_start(segment: str) -> Action:
    return lambda parse, value: parse.options.segment_starts.update({segment: address(value)})


def section_start(parse: Parse, value: str) -> None:
    section, equals, address = value.rpartition("=")
    if not equals:
        raise ValueError("expected SECTION=ADDRESS")
    start_of(section)(parse, address)


def add_library(parse: Parse, name: str) -> None:
    parse.add_input(InputFile(name, parse.mode, is_library=True))


def default_paths(parse: Parse, paths: str) -> None:
    parse.options.default_paths = paths.removeprefix("P,").split(":")


def library_kind(parse: Parse, kind: str) -> None:
    set_mode(static=one_of("archive", "shared", "default")(kind) == "archive")(parse, kind)


def remap_inputs(parse: Parse, text: str) -> None:
    match = re.fullmatch(r"([^=\s]+)[=\s]+(.+)", text)
    if not match:
        raise ValueError(f"expected GLOB=FILE, not `{text}`")
    parse.mode = parse.mode._replace(remaps=(*parse.mode.remaps, (match[1], match[2])))


def remap_inputs_file(parse: Parse, path: str) -> None:
    for line in read_lines(path, parse.options.files_read):
        remap_inputs(parse, decode_name(line))


def retain_symbols(parse: Parse, path: str) -> None:
    names = frozenset(name for line in read_lines(path, parse.options.files_read) for name in line.split())
    assign(retained_symbols=names, strip_all=False)(parse, path)


def unique_sections(parse: Parse, glob: str) -> None:
    (append("unique_sections", os.fsencode) if glob else assign(unique_orphans=True))(parse, glob)


def dynamic_list(parse: Parse, path: str) -> None:
    parse.options.dynamic_lists.append(path)
    parse.options.binds_unlisted = True


def list_cxx(*globs: str) -> Action:
    def action(parse: Parse, _: str) -> None:
        parse.options.exported_cxx_patterns += globs
        parse.options.binds_unlisted = True

    return action


def bind_in_group(parse: Parse, _: str) -> None:
    parse.options.dynamic_flags.append("GROUP")
    unresolved_symbols(parse, "report-all")


def visibility(name: str) -> int:
    one_of(*_VISIBILITIES)(name)
    return _VISIBILITIES[name]


def tag_count(text: str) -> int:
    if (count := number(text)) > MAX_SPARE_TAGS:
        raise ValueError(f"expected at most {MAX_SPARE_TAGS}")
    return count


def segment_count(text: str) -> int:
    if (count := number(text)) > MAX_SPARE_SEGMENTS:
        raise ValueError(f"expected at most {MAX_SPARE_SEGMENTS}")
    return count


def plugin_option(parse: Parse, text: str) -> None:
    plugins = parse.options.plugins
    if plugins:
        plugins[-1] = plugins[-1]._replace(options=(*plugins[-1].options, text))


def just_symbols(parse: Parse, path: str) -> None:
    parse.add_input(SymbolsFile(path))


def run_path_or_symbols(parse: Parse, path: str) -> None:
    (just_symbols if os.path.isfile(path) else append("run_paths"))(parse, path)


def is_relr(name: str) -> bool:
    return one_of("relr", "none")(name) is not None


def percent_decoded(text: str) -> bytes:
    """A compiler splits -Wl at commas, so they come as %2C or %[comma]."""
    from urllib.parse import unquote_to_bytes

    named = {"comma": ",", "lbrace": "{", "rbrace": "}", "quot": '"', "space": " "}
    return unquote_to_bytes(
        os.fsencode(re.sub(r"%\[(\w+)]", lambda match: named.get(match[1], match[0]), text))
    )


def input_format(parse: Parse, name: str) -> None:
    one_of(*INPUT_FORMATS)(name)
    set_mode(raw_binary=name == "binary", formats_named=parse.mode.formats_named + 1)(parse, name)


def start_group(parse: Parse, _: str, *, is_lib: bool = False) -> None:
    if len(parse.open_groups) > MAX_GROUP_NESTING:
        raise ValueError(f"groups nest deeper than {MAX_GROUP_NESTING}")
    group = InputGroup([], is_lib)
    parse.add_input(group)
    parse.open_groups.append(group.files)


def end_group(parse: Parse, _: str, *, is_lib: bool = False) -> None:
    group = parse.open_groups[-2][-1] if len(parse.open_groups) > 1 else None
    if not isinstance(group, InputGroup):
        raise ValueError("no --start-lib is open" if is_lib else "no group is open")
    if group.is_lib != is_lib:
        raise ValueError(f"--end-{'lib' if group.is_lib else 'group'} must come first")
    parse.open_groups.pop()


def pop_state(parse: Parse, _: str) -> None:
    if not parse.saved_modes:
        raise ValueError("no --push-state comes before it")
    parse.mode = parse.saved_modes.pop()


def unresolved_symbols(parse: Parse, method: str) -> None:
    one_of("ignore-all", "report-all", "ignore-in-object-files", "ignore-in-shared-libs")(method)
    parse.options.allow_undefined = method in ("ignore-all", "ignore-in-object-files")
    parse.options.allow_shlib_undefined = method in ("ignore-all", "ignore-in-shared-libs")


def unpaged(*, writable_text: bool) -> Action:
    def action(parse: Parse, value: str) -> None:
        assign(paged=False, writable_text=writable_text)(parse, value)
        set_mode(static=True)(parse, value)

    return action


def dynamic_flag(name: str) -> Action:
    return lambda parse, _: parse.options.dynamic_flags.append(name)


compression = one_of("none", "zlib", "zlib-gabi", "zlib-gnu", "zstd")
color = one_of("auto", "always", "never", default="auto")
orphans = one_of("place", "warn", "error", "discard")
common_order = one_of("ascending", "descending", default="descending")
