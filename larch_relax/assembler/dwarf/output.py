"""Appending to a section that the assembler fills itself, once the code has its addresses."""

from librt.strings import BytesWriter

from larch_relax.assembler import kinds
from larch_relax.assembler.encoding import encode, write_integer, write_leb
from larch_relax.assembler.model import Fixup, FixupKind, Section, Symbol, Value
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.elf import constants as elf


class Output:
    def __init__(self, section: Section, word_size: int, location: int) -> None:
        if section.is_code or section.type == elf.SHT_NOBITS:
            raise Problem(f"{quoted(section.name)} must be a section of data").at(section.location)
        self.part = section.last_part()
        self.data: BytesWriter = self.part.data
        self.word_size = word_size
        self.location = location

    def byte(self, value: int) -> None:
        self.data.append(value)

    def integer(self, value: int, size: int) -> None:
        write_integer(self.data, value, size)

    def uleb(self, value: int) -> None:
        write_leb(self.data, value, False)

    def sleb(self, value: int) -> None:
        write_leb(self.data, value, True)

    def here(self) -> Symbol:
        return self.part.label(len(self.data))

    def string(self, text: str) -> Symbol:
        label = self.here()
        self.data.write(encode(text) + b"\0")
        return label

    def fixup(self, kind: FixupKind, value: Value) -> None:
        self.part.fixups.append(Fixup(len(self.data), kind, value, self.location, False))

    def value(self, value: Value, size: int) -> None:
        self.fixup(kinds.DATA[size], value)
        self.integer(0, size)

    def address(self, label: Symbol) -> None:
        self.value(Value(label, None, 0), self.word_size)

    def offset(self, label: Symbol) -> None:
        """Of a place in another debug section."""
        self.value(Value(label, None, 0), 4)

    def open_length(self) -> int:
        """Leaves room for a count of the bytes that follow, up to `close_length`."""
        self.integer(0, 4)
        return len(self.data)

    def close_length(self, start: int) -> None:
        length = len(self.data) - start
        for index in range(4):
            self.data[start - 4 + index] = length >> 8 * index & 0xFF
