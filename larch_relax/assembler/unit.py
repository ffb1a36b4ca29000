"""The object being built: its symbols, its sections, and the place where the next byte goes."""

from larch_relax.assembler.model import Fixup, FixupKind, Section, Symbol, Value
from larch_relax.assembler.options import Options
from larch_relax.assembler.problems import MAX_OUTPUT, FatalProblem
from larch_relax.assembler.reader import Reader
from larch_relax.assembler.section_names import conventional_kind
from larch_relax.assembler.symbols import SymbolTable


class Unit:
    def __init__(self, reader: Reader, options: Options) -> None:
        self.reader = reader
        self.options = options
        self.relax = options.relax
        """As `.option` last left it."""
        self.word_size = options.bits // 8
        self.symbols = SymbolTable()
        self.sections: dict[tuple[str, str], Section] = {}
        """By name, and by what else tells apart sections of one name."""
        self.explicit: list[tuple[Value, Fixup]] = []
        """Each `.reloc`, with the place that it names."""
        self.spans: list[Value] = []
        """Places that instructions reach by a count of bytes from a label."""
        self._reserved = 0
        self.part = self.section(".text").part(0)
        self.section(".data")
        self.section(".bss")

    def location(self) -> int:
        return self.reader.location()

    def section(self, name: str, flags: int = 0, entry_size: int = 0) -> Section:
        """The section of this name that is in no group. The other arguments serve to create it."""
        if (name, "") not in self.sections:
            type, conventional_flags = conventional_kind(name)
            section = self.sections[name, ""] = Section(
                name, type, conventional_flags | flags, self.location()
            )
            section.entry_size = entry_size
        return self.sections[name, ""]

    def has_contents(self, name: str) -> bool:
        return (name, "") in self.sections and self.sections[name, ""].size() > 0

    def reserve(self, size: int) -> None:
        """Counts bytes that a short statement asks for."""
        self._reserved += size
        if self._reserved > MAX_OUTPUT:
            raise FatalProblem(f"the object would be larger than the limit of {MAX_OUTPUT} bytes")

    def here(self) -> Symbol:
        return self.part.label(len(self.part.data))

    def relaxing(self) -> bool:
        return self.relax and self.part.section.is_code

    def add_fixup(self, kind: FixupKind, value: Value, marked: bool = False) -> None:
        """For the bytes that are written next."""
        part = self.part
        part.fixups.append(Fixup(len(part.data), kind, value, self.location(), marked and self.relaxing()))
