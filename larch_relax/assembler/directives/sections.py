"""Choosing the section and the subsection."""

import re
from typing import Final

from larch_relax.assembler.encoding import decode
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.model import Part, Section
from larch_relax.assembler.problems import MAX_SUBSECTION, Problem, quoted
from larch_relax.assembler.scanner import END, QUOTE, Scanner, is_digit
from larch_relax.assembler.section_names import conventional_kind
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf
from larch_relax.gnu_options import suggestion

SHF_GNU_MBIND: Final = 0x1000000
_SYSTEM_FLAGS: Final = 0x7FF00000
"""Those of the operating system and the processor, which a section can gain later."""
_DATA_IN_TEXT: Final = 1000
"""Under -R, the subsection of .text that stands for .data."""
_FLAG: Final = r"(?s)0[xX][0-9a-fA-F]+|[0-9]+|."
_FLAGS: Final = {
    "a": elf.SHF_ALLOC,
    "w": elf.SHF_WRITE,
    "x": elf.SHF_EXECINSTR,
    "e": elf.SHF_EXCLUDE,
    "d": SHF_GNU_MBIND,
    "o": elf.SHF_LINK_ORDER,
    "M": elf.SHF_MERGE,
    "S": elf.SHF_STRINGS,
    "G": elf.SHF_GROUP,
    "T": elf.SHF_TLS,
    "R": elf.SHF_GNU_RETAIN,
    "?": 0,
}
_TYPES: Final = {
    "progbits": elf.SHT_PROGBITS,
    "nobits": elf.SHT_NOBITS,
    "note": elf.SHT_NOTE,
    "init_array": elf.SHT_INIT_ARRAY,
    "fini_array": elf.SHT_FINI_ARRAY,
    "preinit_array": elf.SHT_PREINIT_ARRAY,
    "llvm_odrtab": 0x6FFF4C00,
    "llvm_linker_options": 0x6FFF4C01,
    "llvm_dependent_libraries": 0x6FFF4C04,
    "llvm_sympart": 0x6FFF4C05,
    "llvm_call_graph_profile": 0x6FFF4C09,
    "llvm_bb_addr_map": 0x6FFF4C0A,
    "llvm_offloading": 0x6FFF4C0B,
    "llvm_lto": 0x6FFF4C0C,
    "llvm_jt_sizes": 0x6FFF4C0D,
    "llvm_call_graph": 0x6FFF4C0F,
}
_ACCESS: Final = elf.SHF_ALLOC | elf.SHF_WRITE | elf.SHF_EXECINSTR | elf.SHF_TLS
_ARRAYS: Final = (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)
_LINKED_TABLES: Final = (
    *(elf.SHT_SYMTAB, elf.SHT_DYNSYM, elf.SHT_SYMTAB_SHNDX, elf.SHT_REL, elf.SHT_RELA, elf.SHT_GROUP),
    *(elf.SHT_HASH, elf.SHT_GNU_HASH, elf.SHT_DYNAMIC),
    *(elf.SHT_GNU_VERDEF, elf.SHT_GNU_VERNEED, elf.SHT_GNU_VERSYM),
)


class _Request:
    """What one `.section` line says."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.flags = 0
        self.type = 0
        self.entry_size = 0
        self.linked_to = ""
        self.group = ""
        self.comdat = False
        self.unique = ""
        self.memory_node = 0

    def identity(self) -> str:
        retained = "R" if self.flags & elf.SHF_GNU_RETAIN else ""
        marks = [self.group, self.linked_to, self.unique, retained, str(self.memory_node or "")]
        return "\0".join(marks) if any(marks) else ""


class Sections:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit
        self.previous: Part | None = None
        self.stack: list[tuple[Part, Part | None]] = []

    def directives(self) -> dict[str, Handler]:
        return {
            **{
                name: self._entering(name)
                for name in (".text", ".data", ".bss", ".rodata", ".tdata", ".tbss")
            },
            ".subsection": lambda: self.enter(self.unit.part.section),
            **dict.fromkeys((".section", ".sect", ".section.s", ".sect.s"), self.section),
            ".pushsection": self.push,
            ".popsection": self.pop,
            ".previous": self.go_back,
            ".attach_to_group": self.attach_to_group,
            ".struct": self.describe_layout,
            ".offset": self.describe_layout,
        }

    def _entering(self, name: str) -> Handler:
        return lambda: self.enter(self.unit.section(name))

    def section(self) -> None:
        self.switch(self._named_part(False))

    def switch(self, part: Part) -> None:
        self.previous, self.unit.part = self.unit.part, part

    def enter(self, section: Section) -> None:
        self.switch(self._part(section, self._subsection() if self.scanner.char != END else 0))

    def _part(self, section: Section, subsection: int) -> Part:
        if self.unit.options.data_in_text and section is self.unit.section(".data"):
            return self.unit.section(".text").part(_DATA_IN_TEXT + subsection)
        return section.part(subsection)

    def push(self) -> None:
        part = self._named_part(True)
        self.stack.append((self.unit.part, self.previous))
        self.switch(part)

    def pop(self) -> None:
        if not self.stack:
            self.unit.reader.warn(".popsection has no .pushsection before it")
            return
        self.unit.part, self.previous = self.stack.pop()

    def go_back(self) -> None:
        if self.previous is None:
            self.unit.reader.warn(".previous has no change of section before it")
            return
        self.switch(self.previous)

    def attach_to_group(self) -> None:
        section, group = self.unit.part.section, self._name()
        if section.group not in ("", group):
            raise Problem(f"this section is already in the group {quoted(section.group)}")
        section.group = group
        section.flags |= elf.SHF_GROUP

    def describe_layout(self) -> None:
        """Until the next change of section, labels are plain numbers that count from the operand."""
        part = Section("", elf.SHT_NOBITS, 0, self.unit.location()).part(0)
        part.start = self.expressions.constant() if self.scanner.char != END else 0
        self.switch(part)

    def _subsection(self) -> int:
        return self.expressions.ranged("a subsection", 0, MAX_SUBSECTION)

    def _name(self) -> str:
        name = self.scanner.quoted_name() if self.scanner.char == QUOTE else self.scanner.until(", \t")
        if not name or "\0" in name:
            raise self.scanner.expected("a name")
        return name

    def _section_name(self) -> str:
        name = self._name()
        return (
            name.replace("%S", self.unit.part.section.name)
            if self.unit.options.section_name_substitution
            else name
        )

    def _named_part(self, allows_subsection: bool) -> Part:
        scanner = self.scanner
        request, subsection = _Request(self._section_name()), 0
        more = scanner.more()
        if more and allows_subsection and is_digit(scanner.char):
            subsection = self._subsection()
            more = scanner.more()
        if more:
            self._read_attributes(request)
        return self._part(self._section(request), subsection)

    def _read_attributes(self, request: _Request) -> None:
        scanner = self.scanner
        if scanner.char == END:
            raise Problem('expected flags such as "aw"; # starts a comment, so #alloc and its kin are none')
        letters = decode(scanner.string())
        self._read_flags(request, letters)
        if "d" in re.findall(_FLAG, letters) and not request.flags & elf.SHF_ALLOC:
            raise Problem("the flag d binds a section to memory, so it needs the flag a")
        more = scanner.more()
        if more and chr(scanner.char) in '@%"':
            request.type = self._type()
            more = scanner.more()
        has_other_operands = request.flags & (elf.SHF_LINK_ORDER | SHF_GNU_MBIND)
        if self._has_operand(request, "M", more, "the size of an entry"):
            request.entry_size = self.expressions.ranged("the size of an entry", 1, 1 << 30)
            more = scanner.more()
        elif more and is_digit(scanner.char) and not has_other_operands:
            request.entry_size = self.expressions.ranged("the size of an entry", 0, 1 << 30)
            more = scanner.more()
        elif request.flags & elf.SHF_STRINGS:
            request.entry_size = request.entry_size or 1
        if request.flags & elf.SHF_LINK_ORDER and more:
            request.linked_to = self._name()
            more = scanner.more()
        if self._has_operand(request, "G", more, "the name of a group"):
            request.group = self._section_name()
            more = scanner.more()
        elif "?" in letters and self.unit.part.section.group:
            request.group, request.comdat = self.unit.part.section.group, self.unit.part.section.comdat
            request.flags |= elf.SHF_GROUP
        while more:
            self._read_keyword(request)
            more = scanner.more()

    def _read_keyword(self, request: _Request) -> None:
        if request.flags & SHF_GNU_MBIND and is_digit(self.scanner.char):
            request.memory_node = self.expressions.ranged("a kind of memory", 0, 0xFFFFFFFE)
            return
        word = self.scanner.word()
        if word == "comdat" and request.group:
            request.comdat = True
        elif word == "unique":
            self.scanner.comma()
            request.unique = str(self.expressions.constant())
        else:
            raise Problem(f"expected 'unique', or 'comdat' behind a group, found {quoted(word)}")

    def _read_flags(self, request: _Request, letters: str) -> None:
        """A leading + or - changes the flags of the present section, and takes its type."""
        if not letters.startswith(("+", "-")):
            request.flags = _parse_flags(letters)
            return
        present, changed = self.unit.part.section, _parse_flags(letters[1:])
        request.flags = present.flags | changed if letters[0] == "+" else present.flags & ~changed
        request.type = present.type
        if request.flags & (elf.SHF_MERGE | elf.SHF_STRINGS):
            request.entry_size = present.entry_size
        if request.flags & elf.SHF_LINK_ORDER:
            request.linked_to = present.linked_to
        if request.flags & elf.SHF_GROUP:
            request.group, request.comdat = present.group, present.comdat

    def _has_operand(self, request: _Request, letter: str, more: bool, what: str) -> bool:
        """A flag that lacks its operand, and has inherited none, is dropped."""
        if not request.flags & _FLAGS[letter]:
            return False
        inherited = bool(request.group if letter == "G" else request.entry_size)
        if not more and not inherited:
            self.unit.reader.warn(f"the flag {letter} needs {what} after the section's type, and is dropped")
            request.flags &= ~_FLAGS[letter]
        return more

    def _type(self) -> int:
        scanner = self.scanner
        if scanner.char != QUOTE:
            scanner.expect(scanner.char)
        name = scanner.name()
        if is_digit(ord(name[0])):
            type = _parse_number(name)
            if not type or type in _LINKED_TABLES:
                raise Problem(f"a section of type {type} needs links that source cannot give")
            return type
        if name not in _TYPES:
            raise Problem(f"unknown section type {quoted(name)}{suggestion(name, _TYPES)}")
        return _TYPES[name]

    def _section(self, request: _Request) -> Section:
        key = request.name, request.identity()
        type, flags = conventional_kind(request.name)
        if type not in _ARRAYS:
            type = request.type or type
        # Flags that add nothing to those of the name are completed by them.
        flags = request.flags | (0 if request.flags & _ACCESS & ~flags else flags)
        section = self.unit.sections.get(key)
        while section is not None and section.group != request.group:
            # .attach_to_group has taken that one.
            key = key[0], key[1] + "\0"
            section = self.unit.sections.get(key)
        if section is None:
            section = self.unit.sections[key] = Section(request.name, type, flags, self.unit.location())
            section.entry_size = request.entry_size or (self.unit.word_size if type in _ARRAYS else 0)
            section.group, section.comdat, section.linked_to = (
                request.group,
                request.comdat,
                request.linked_to,
            )
            section.info = request.memory_node
            return section
        section.flags |= flags & _SYSTEM_FLAGS
        if (request.flags and (flags ^ section.flags) & ~(elf.SHF_GROUP | _SYSTEM_FLAGS)) or (
            request.type and type != section.type
        ):
            if not conventional_kind(request.name)[1]:
                raise Problem(f"{quoted(request.name)} was declared with other flags or another type")
            self.unit.reader.warn(f"{quoted(request.name)} keeps the flags and the type that it had")
        elif request.entry_size and request.entry_size != section.entry_size:
            raise Problem(f"{quoted(request.name)} was declared with entries of {section.entry_size} bytes")
        return section


def _parse_number(text: str) -> int:
    try:
        return int(text, 8 if text.startswith("0") and text.isdecimal() else 0) & 0xFFFFFFFF
    except ValueError:
        raise Problem(f"{quoted(text)} is not a number") from None


def _parse_flags(letters: str) -> int:
    flags = 0
    # "am" and "ams" are the old spellings of "aM" and "aMS".
    for letter in re.findall(_FLAG, letters.replace("ams", "aMS").replace("am", "aM")):
        if is_digit(ord(letter[0])):
            flags |= _parse_number(letter)
            continue
        if letter not in _FLAGS:
            raise Problem(f"unknown section flag {quoted(letter)}; the flags are {''.join(_FLAGS)}")
        flags |= _FLAGS[letter]
    return flags
