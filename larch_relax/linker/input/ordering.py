"""Reading --symbol-ordering-file and --section-ordering-file."""

from larch_relax.errors import error
from larch_relax.linker.input.files import InputFiles
from larch_relax.linker.input.search import FileSearch
from larch_relax.linker.options.lists import lines_of, plain_text
from larch_relax.linker.options.model import InputMode, Options
from larch_relax.linker.script.parser import ScriptParser
from larch_relax.linker.script.syntax import InputRule, Script, SectionDescription
from larch_relax.tuples import NamedTuple


class Orderings(NamedTuple):
    symbols: list[bytes]
    globs: list[bytes]
    """Of section names, from a file in gold's format."""
    outputs: list[SectionDescription]
    """From one in GNU ld's format. They hold only input rules."""


def read_orderings(options: Options, search: FileSearch) -> Orderings:
    files = search.files
    symbols = _lines(files, options.symbol_ordering_file)
    path = options.section_ordering_file and search.required_script(options.section_ordering_file)[0]
    globs = _lines(files, path)
    if path and any(b"{" in line for line in globs):
        return Orderings(symbols, [], _descriptions(path, plain_text(path, files.open(path))))
    return Orderings(symbols, globs, [])


def _lines(files: InputFiles, path: str | None) -> list[bytes]:
    return lines_of(path, files.open(path)) if path else []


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
