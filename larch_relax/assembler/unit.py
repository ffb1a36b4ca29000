"""The object being built: its symbols, its sections, and the place where the next byte goes."""

from typing import Final

from larch_relax.assembler.model import Fixup, FixupKind, Section, Symbol, Value
from larch_relax.assembler.problems import MAX_OUTPUT, FatalProblem
from larch_relax.assembler.reader import Reader
from larch_relax.assembler.symbols import SymbolTable
from larch_relax.elf import constants as elf

_A, _W, _X, _T = elf.SHF_ALLOC, elf.SHF_WRITE, elf.SHF_EXECINSTR, elf.SHF_TLS
_CONVENTIONS: Final = {
    ".text": (elf.SHT_PROGBITS, _A | _X),
    ".data": (elf.SHT_PROGBITS, _A | _W),
    ".rodata": (elf.SHT_PROGBITS, _A),
    ".bss": (elf.SHT_NOBITS, _A | _W),
    ".noinit": (elf.SHT_NOBITS, _A | _W),
    ".tdata": (elf.SHT_PROGBITS, _A | _W | _T),
    ".tbss": (elf.SHT_NOBITS, _A | _W | _T),
    ".init_array": (elf.SHT_INIT_ARRAY, _A | _W),
    ".fini_array": (elf.SHT_FINI_ARRAY, _A | _W),
    ".preinit_array": (elf.SHT_PREINIT_ARRAY, _A | _W),
    ".note": (elf.SHT_NOTE, 0),
}
"""By a section's name up to its second dot."""
_WHOLE_NAMES: Final = {
    ".init": _CONVENTIONS[".text"],
    ".fini": _CONVENTIONS[".text"],
    ".data1": _CONVENTIONS[".data"],
    ".got": _CONVENTIONS[".data"],
    ".rodata1": _CONVENTIONS[".rodata"],
    ".note.GNU-stack": (elf.SHT_PROGBITS, 0),
}


def conventional_kind(name: str) -> tuple[int, int]:
    """The type and flags that a section has by its name alone."""
    stem = "." + name[1:].partition(".")[0] if name.startswith(".") else ""
    return _WHOLE_NAMES.get(name) or _CONVENTIONS.get(stem) or (elf.SHT_PROGBITS, 0)


class Unit:
    def __init__(self, reader: Reader, relax: bool, bits: int) -> None:
        self.reader = reader
        self.relax = relax
        """As `.option` last left it."""
        self.word_size = bits // 8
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
