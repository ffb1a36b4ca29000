"""Reading --symbol-ordering-file and --section-ordering-file."""

import codecs
import re
from typing import NamedTuple

from larch_relax.errors import error
from larch_relax.linker.input.files import InputFiles
from larch_relax.linker.options.model import InputMode, Options
from larch_relax.linker.script.parser import ScriptParser
from larch_relax.linker.script.syntax import InputRule, Script, SectionDescription


class Orderings(NamedTuple):
    symbols: list[bytes]
    globs: list[bytes]
    """Of section names, from a file in gold's format."""
    outputs: list[SectionDescription]
    """From one in GNU ld's format. They hold only input rules."""


def read_orderings(options: Options, files: InputFiles) -> Orderings:
    symbols = _lines(files, options.symbol_ordering_file)
    path = options.section_ordering_file
    globs = _lines(files, path)
    if path and any(b"{" in line for line in globs):
        return Orderings(symbols, [], _descriptions(path, _text(files, path)))
    return Orderings(symbols, globs, [])


def _text(files: InputFiles, path: str) -> bytes:
    text = files.open(path)[:].removeprefix(codecs.BOM_UTF8)
    if b"\0" in text:
        raise error(path, "an ordering file must be plain text, but this is UTF-16 or binary")
    return text


def _lines(files: InputFiles, path: str | None) -> list[bytes]:
    lines = _text(files, path).splitlines() if path else []
    return [name for line in lines if (name := re.sub(rb"(^|\s)#.*", b"", line).strip())]


def _descriptions(path: str, text: bytes) -> list[SectionDescription]:
    ScriptParser(script := Script(), lambda _: None, InputMode()).parse(path, b"SECTIONS { %s\n}" % text)
    outputs = [
        item
        for item in script.statements
        if isinstance(item, SectionDescription)
        and item == SectionDescription(item.place, item.name, item.body)
        and all(isinstance(rule, InputRule) for rule in item.body)
    ]
    if len(outputs) < len(script.statements):
        raise error(path, "an ordering file may only list input sections, as in `.text : { *(.text.a) }`")
    return outputs
