"""What an object says about its making: `.ident`, `.version`, `.gnu_attribute` and build notes."""

from typing import Final

from larch_relax.assembler.dwarf.output import Output
from larch_relax.assembler.encoding import leb
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.model import Section
from larch_relax.assembler.scanner import Scanner
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf

_NT_VERSION: Final = 1
_NT_GNU_BUILD_ATTRIBUTE_OPEN: Final = 0x100
_BUILD_NOTE_NAME: Final = b"GA$\x013a1\0"
"""Version 3 of the format of build notes, from an assembler."""
_SHT_GNU_ATTRIBUTES: Final = 0x6FFFFFF5
_TAG_FILE: Final = 1
_TAG_COMPATIBILITY: Final = 32


class Notes:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit
        self.attributes: dict[int, bytes] = {}

    def directives(self) -> dict[str, Handler]:
        return {".ident": self.identify, ".version": self.version, ".gnu_attribute": self.attribute}

    def identify(self) -> None:
        data = self.unit.section(".comment", elf.SHF_MERGE | elf.SHF_STRINGS, 1).part(0).data
        while True:
            data.write((b"" if len(data) else b"\0") + self.scanner.string() + b"\0")
            if not self.scanner.more():
                return

    def version(self) -> None:
        _start_note(self._output(".note", elf.SHT_NOTE, 4), self.scanner.string() + b"\0", 0, _NT_VERSION)

    def attribute(self) -> None:
        """An even tag has a number, an odd one a string, and Tag_compatibility both."""
        scanner, value = self.scanner, b""
        tag = self.expressions.ranged("a tag", 4, 0x7FFFFFFF)
        if tag % 2 == 0:
            scanner.comma()
            value += leb(self.expressions.ranged("an attribute", 0, 0xFFFFFFFF))
        if tag % 2 or tag == _TAG_COMPATIBILITY:
            scanner.comma()
            value += scanner.string().partition(b"\0")[0] + b"\0"
        self.attributes[tag] = value

    def write_attributes(self) -> None:
        # Zero and the empty string are the defaults, and are left out.
        data = b"".join([leb(tag) + value for tag, value in sorted(self.attributes.items()) if any(value)])
        if data:
            out = self._output(".gnu.attributes", _SHT_GNU_ATTRIBUTES, 1)
            out.data.write(b"A")
            out.integer(len(data) + 13, 4)
            out.string("gnu")
            out.byte(_TAG_FILE)
            out.integer(len(data) + 5, 4)
            out.data.write(data)

    def write_build_notes(self) -> None:
        """For each section of code that cannot be discarded as a duplicate, unless the source has notes."""
        if any(section.name == ".gnu.build.attributes" for section in self.unit.sections.values()):
            return
        out = self._output(".gnu.build.attributes", elf.SHT_NOTE, 4)
        for section in self.unit.sections.values():
            if section.is_code and not section.comdat and not section.name.startswith(".gnu.linkonce"):
                _write_build_note(out, section)

    def _output(self, name: str, type: int, alignment: int) -> Output:
        is_new = (name, "") not in self.unit.sections
        section = self.unit.section(name)
        out = Output(section, self.unit.word_size, self.unit.location())
        section.type = type if is_new else section.type
        section.alignment = max(section.alignment, alignment)
        return out


def _start_note(out: Output, name: bytes, descriptor_size: int, type: int) -> None:
    for word in (len(name), descriptor_size, type):
        out.integer(word, 4)
    out.data.write(name + bytes(-len(name) % 4))


def _write_build_note(out: Output, section: Section) -> None:
    _start_note(out, _BUILD_NOTE_NAME, 2 * out.word_size, _NT_GNU_BUILD_ATTRIBUTE_OPEN)
    last = section.last_part()
    out.address(section.part(0).label(0))
    out.address(last.label(len(last.data)))
