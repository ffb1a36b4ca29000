"""Parsing the top-level commands of a linker script."""

import re
from collections.abc import Callable

from elftools.elf.enums import ENUM_P_TYPE_BASE

from larch_relax.files import decode_name
from larch_relax.linker.options.actions import INPUT_FORMATS, OUTPUT_FORMATS
from larch_relax.linker.options.model import Input, InputFile, InputGroup, InputMode
from larch_relax.linker.script.expressions import parse_expression, parse_parenthesised, parse_type_number
from larch_relax.linker.script.scanner import GLOB, Scanner
from larch_relax.linker.script.sections import (
    items_of,
    parse_group_heading,
    parse_sections_item,
    parse_simple_statement,
)
from larch_relax.linker.script.syntax import (
    CrossReferenceBan,
    Expression,
    Insertion,
    Region,
    Script,
    SectionDescription,
    SegmentDescription,
)
from larch_relax.linker.script.versions import parse_versions

MAX_INCLUDES = 1000
FindScript = Callable[[str], tuple[str, bytes] | None]
"""Gives the path and the text of the script of that name."""


class ScriptParser:
    """Adds what one script says to `script`. The files that it names get `mode`."""

    def __init__(self, script: Script, find: FindScript, mode: InputMode) -> None:
        self.script = script
        self.find = find
        self.mode = mode
        self.includes = 0
        self.first_statement = len(script.statements)
        self.has_sections = False

    def parse(self, name: str, text: bytes, wraps: dict[bytes, bytes] | None = None) -> bool:
        """Says whether the script has a SECTIONS command that no INSERT puts elsewhere."""
        for scanner in items_of(Scanner(name, text, wraps=wraps), self._include, braced=False):
            if statement := parse_simple_statement(scanner):
                self.script.statements.append(statement)
            elif command := scanner.accept_word(*_COMMANDS):
                _COMMANDS[command](self, scanner)
            elif switch := scanner.accept_word(*_SWITCHES):
                self.script.settings[_SWITCHES[switch]] = True
            elif scanner.accept_word("HLL", "SYSLIB", "MAP"):
                scanner.arguments("a file name")  # GNU ld ignores these five as well.
            elif not scanner.accept_word("FLOAT", "NOFLOAT"):
                raise scanner.error("unknown command in a linker script")
        return self.has_sections

    def _include(self, scanner: Scanner) -> Scanner:
        self.includes += 1
        if self.includes > MAX_INCLUDES:
            raise scanner.error(f"a script may include at most {MAX_INCLUDES} others")
        name = decode_name(scanner.peek(GLOB).strip(b'"'))
        found = self.find(name)
        if found is None:
            raise scanner.error(f"cannot find the script `{name}`")
        scanner.enter()
        scanner.take("a file name", GLOB)
        included = Scanner(*found, depth=scanner.depth, wraps=scanner.wraps)
        scanner.leave()
        return included

    def sections(self, block: Scanner) -> None:
        self.has_sections = True
        for scanner in items_of(block, self._include):
            if scanner.accept_word("ENTRY"):
                self.entry(scanner)
            elif scanner.accept_word("GROUP"):
                self.script.statements += parse_group_heading(scanner)
                scanner.enter()
                self.sections(scanner)
                scanner.leave()
            else:
                self.script.statements += parse_sections_item(scanner, self._include, self.script.bans)

    def insert(self, scanner: Scanner) -> None:
        place, side = scanner.place, scanner.accept_word("AFTER", "BEFORE")
        if not side:
            raise scanner.expected("AFTER or BEFORE")
        moved = [
            item._replace(inserted=True) if isinstance(item, SectionDescription) else item
            for item in self.script.statements[self.first_statement :]
        ]
        del self.script.statements[self.first_statement :]
        self.script.insertions.append(Insertion(place, side == "AFTER", scanner.take("a section"), moved))
        self.has_sections = False

    def memory(self, block: Scanner) -> None:
        for scanner in items_of(block, self._include):
            place = scanner.place
            if scanner.peek() in self.script.regions:
                raise scanner.error("this memory region is already defined")
            name = scanner.take("a memory region")
            attributes = b"".join(scanner.arguments("attributes")).lower() if scanner.sees(b"(") else b""
            if not re.fullmatch(rb"[rwxail!]*", attributes):
                raise scanner.error("a region's attributes are r, w, x, a, i, l and !")
            scanner.expect(b":")
            origin = _named_value(scanner, "ORIGIN", "org", "o")
            scanner.accept(b",")
            length = _named_value(scanner, "LENGTH", "len", "l")
            self.script.regions[name] = Region(place, attributes.decode(), origin, length)

    def region_alias(self, scanner: Scanner) -> None:
        names = scanner.arguments("a memory region")
        if len(names) != 2:
            raise scanner.error("REGION_ALIAS takes an alias and a region")
        if names[0] in (*self.script.region_aliases, *self.script.regions, b"*default*"):
            raise scanner.error(f"`{decode_name(names[0])}` already names a memory region")
        if names[1] not in (*self.script.region_aliases, *self.script.regions):
            raise scanner.error(f"no MEMORY command before this defines `{decode_name(names[1])}`")
        self.script.region_aliases[names[0]] = self.script.region_aliases.get(names[1], names[1])

    def phdrs(self, block: Scanner) -> None:
        for scanner in items_of(block, self._include):
            segment = SegmentDescription(
                scanner.place, scanner.take("a segment's name"), _segment_type(scanner)
            )
            while keyword := scanner.accept_word("FILEHDR", "PHDRS", "AT", "FLAGS"):
                if keyword == "FILEHDR":
                    segment = segment._replace(file_header=True)
                elif keyword == "PHDRS":
                    segment = segment._replace(program_headers=True)
                elif keyword == "AT":
                    segment = segment._replace(load_address=parse_parenthesised(scanner))
                else:
                    segment = segment._replace(flags=parse_parenthesised(scanner))
            scanner.expect(b";")
            self.script.segments.append(segment)

    def entry(self, scanner: Scanner) -> None:
        self.script.entry = scanner.argument("a symbol")

    def extern(self, scanner: Scanner) -> None:
        self.script.externs += scanner.arguments("a symbol")

    def search_dir(self, scanner: Scanner) -> None:
        self.script.search_paths.append(decode_name(scanner.argument("a folder")))

    def output(self, scanner: Scanner) -> None:
        name = decode_name(scanner.argument("a file name"))
        self.script.output = self.script.output or name

    def output_format(self, scanner: Scanner) -> None:
        # Of three names, the last is for little-endian output.
        name = decode_name([b"", *scanner.arguments("a format")][-1])
        if name not in OUTPUT_FORMATS:
            raise scanner.error(f"the format `{name}` is not one of {', '.join(OUTPUT_FORMATS)}")
        self.script.output_format = self.script.output_format or name

    def output_arch(self, scanner: Scanner) -> None:
        name = scanner.argument("a machine")
        if not name.lower().startswith(b"loongarch"):
            raise scanner.error(f"this script is for {decode_name(name)}, not LoongArch")

    def target(self, scanner: Scanner) -> None:
        name = decode_name(scanner.argument("a format"))
        if name not in INPUT_FORMATS:
            raise scanner.error(f"the format `{name}` is not one of {', '.join(INPUT_FORMATS)}")
        self.script.target, self.mode = name, self.mode._replace(raw_binary=name == "binary")

    def startup(self, scanner: Scanner) -> None:
        if self.script.startup:
            raise scanner.error("only one file can come first, but this is a second STARTUP")
        name = decode_name(scanner.argument("a file name"))
        self.script.startup = InputFile(name, InputMode(), named_by=scanner.name)

    def no_cross_references(self, scanner: Scanner) -> None:
        place, names = scanner.place, tuple(scanner.arguments("an output section"))
        self.script.bans.append(CrossReferenceBan(place, names, names))

    def no_cross_references_to(self, scanner: Scanner) -> None:
        place, names = scanner.place, tuple(scanner.arguments("an output section"))
        self.script.bans.append(CrossReferenceBan(place, names[1:], names[:1]))

    def feature(self, scanner: Scanner) -> None:
        for name in scanner.argument("a feature").replace(b",", b" ").split():
            if name.upper() != b"SANE_EXPR":
                raise scanner.error(f"unknown feature `{decode_name(name)}`; the only one is SANE_EXPR")
            self.script.settings["sane_expressions"] = True

    def version(self, scanner: Scanner) -> None:
        scanner.expect(b"{")
        self.script.versions += parse_versions(scanner)
        scanner.expect(b"}")

    def input(self, scanner: Scanner) -> None:
        self.script.inputs += self._files(scanner, self.mode)

    def group(self, scanner: Scanner) -> None:
        self.script.inputs.append(InputGroup(self._files(scanner, self.mode)))

    def _files(self, scanner: Scanner, mode: InputMode) -> list[Input]:
        files: list[Input] = []
        scanner.expect(b"(")
        for _ in scanner.until(b")"):
            if scanner.accept_word("AS_NEEDED"):
                scanner.enter()
                files += self._files(scanner, mode._replace(as_needed=True))
                scanner.leave()
            else:
                name = decode_name(scanner.take("a file", GLOB))
                files.append(
                    InputFile(name.removeprefix("-l"), mode, name.startswith("-l"), None, scanner.name)
                )
        return files


def _named_value(scanner: Scanner, *names: str) -> Expression:
    if not scanner.accept_word(*names):
        raise scanner.expected(names[0])
    scanner.expect(b"=")
    return parse_expression(scanner)


def _segment_type(scanner: Scanner) -> int:
    name = scanner.word()
    if name.startswith("PT_") and name in ENUM_P_TYPE_BASE:
        scanner.skip(name.encode())
        return ENUM_P_TYPE_BASE[name]
    return parse_type_number(scanner)


_SWITCHES = {
    "FORCE_COMMON_ALLOCATION": "define_common",
    "FORCE_GROUP_ALLOCATION": "dissolve_groups",
    "INHIBIT_COMMON_ALLOCATION": "inhibit_common",
}
_COMMANDS: dict[str, Callable[[ScriptParser, Scanner], None]] = {
    "ENTRY": ScriptParser.entry,
    "EXTERN": ScriptParser.extern,
    "GROUP": ScriptParser.group,
    "INPUT": ScriptParser.input,
    "INSERT": ScriptParser.insert,
    "LD_FEATURE": ScriptParser.feature,
    "MEMORY": ScriptParser.memory,
    "NOCROSSREFS": ScriptParser.no_cross_references,
    "NOCROSSREFS_TO": ScriptParser.no_cross_references_to,
    "OUTPUT": ScriptParser.output,
    "OUTPUT_ARCH": ScriptParser.output_arch,
    "OUTPUT_FORMAT": ScriptParser.output_format,
    "PHDRS": ScriptParser.phdrs,
    "REGION_ALIAS": ScriptParser.region_alias,
    "SEARCH_DIR": ScriptParser.search_dir,
    "SECTIONS": ScriptParser.sections,
    "STARTUP": ScriptParser.startup,
    "TARGET": ScriptParser.target,
    "VERSION": ScriptParser.version,
}
