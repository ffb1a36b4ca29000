"""Choosing the section and the subsection."""

from typing import Final

from larch_relax.assembler.encoding import decode
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.model import Part, Section
from larch_relax.assembler.problems import MAX_SUBSECTION, Problem, quoted
from larch_relax.assembler.scanner import END, QUOTE, Scanner, is_digit
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.unit import Unit, conventional_kind
from larch_relax.elf import constants as elf
from larch_relax.gnu_options import suggestion

_FLAGS: Final = {
    "a": elf.SHF_ALLOC,
    "w": elf.SHF_WRITE,
    "x": elf.SHF_EXECINSTR,
    "e": elf.SHF_EXCLUDE,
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

    def identity(self) -> str:
        retained = "R" if self.flags & elf.SHF_GNU_RETAIN else ""
        marks = [self.group, self.linked_to, self.unique, retained]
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
            ".section": lambda: self.switch(self._named_part(False)),
            ".pushsection": self.push,
            ".popsection": self.pop,
            ".previous": self.go_back,
            ".attach_to_group": self.attach_to_group,
            ".struct": self.describe_layout,
            ".offset": self.describe_layout,
        }

    def _entering(self, name: str) -> Handler:
        return lambda: self.enter(self.unit.section(name))

    def switch(self, part: Part) -> None:
        self.previous, self.unit.part = self.unit.part, part

    def enter(self, section: Section) -> None:
        self.switch(section.part(self._subsection() if self.scanner.char != END else 0))

    def push(self) -> None:
        part = self._named_part(True)
        self.stack.append((self.unit.part, self.previous))
        self.switch(part)

    def pop(self) -> None:
        if not self.stack:
            raise Problem(".popsection has no .pushsection before it")
        self.unit.part, self.previous = self.stack.pop()

    def go_back(self) -> None:
        if self.previous is None:
            raise Problem(".previous has no change of section before it")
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

    def _named_part(self, allows_subsection: bool) -> Part:
        scanner = self.scanner
        request, subsection = _Request(self._name()), 0
        more = scanner.more()
        if more and allows_subsection and is_digit(scanner.char):
            subsection = self._subsection()
            more = scanner.more()
        if more:
            self._read_attributes(request)
        return self._section(request).part(subsection)

    def _read_attributes(self, request: _Request) -> None:
        scanner = self.scanner
        letters = decode(scanner.string())
        request.flags = _parse_flags(letters)
        more = scanner.more()
        if more and chr(scanner.char) in '@%"':
            request.type = self._type()
            more = scanner.more()
        if request.flags & elf.SHF_MERGE:
            self._require(more, "M", "the size of an entry")
            request.entry_size = self.expressions.ranged("the size of an entry", 1, 1 << 30)
            more = scanner.more()
        elif more and is_digit(scanner.char) and not request.flags & elf.SHF_LINK_ORDER:
            request.entry_size = self.expressions.ranged("the size of an entry", 0, 1 << 30)
            more = scanner.more()
        if request.flags & elf.SHF_LINK_ORDER:
            self._require(more, "o", "a symbol in the section to follow")
            request.linked_to = self._name()
            more = scanner.more()
        if request.flags & elf.SHF_GROUP:
            self._require(more, "G", "the name of a group")
            request.group = self._name()
            more = scanner.more()
        elif "?" in letters and self.unit.part.section.group:
            request.group, request.comdat = self.unit.part.section.group, self.unit.part.section.comdat
            request.flags |= elf.SHF_GROUP
        while more:
            self._read_keyword(request)
            more = scanner.more()

    def _read_keyword(self, request: _Request) -> None:
        word = self.scanner.word()
        if word == "comdat" and request.group:
            request.comdat = True
        elif word == "unique":
            self.scanner.comma()
            request.unique = str(self.expressions.constant())
        else:
            raise Problem(f"expected 'unique', or 'comdat' behind a group, found {quoted(word)}")

    def _require(self, present: bool, flag: str, what: str) -> None:
        if not present:
            raise Problem(f"the flag {flag} needs {what}, after the section's type", self.scanner.position)

    def _type(self) -> int:
        scanner = self.scanner
        if scanner.char != QUOTE:
            scanner.expect(scanner.char)
        if is_digit(scanner.char):
            type = self.expressions.ranged("a section's type", 1, 0xFFFFFFFF)
            if type in _LINKED_TABLES:
                raise Problem(f"a section of type {type} needs links that source cannot give")
            return type
        name = scanner.name()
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
        if section is None:
            section = self.unit.sections[key] = Section(request.name, type, flags, self.unit.location())
            section.entry_size = request.entry_size or (self.unit.word_size if type in _ARRAYS else 0)
            section.group, section.comdat, section.linked_to = (
                request.group,
                request.comdat,
                request.linked_to,
            )
        elif (request.flags and (flags ^ section.flags) & ~elf.SHF_GROUP) or (
            request.type and type != section.type
        ):
            if not conventional_kind(request.name)[1]:
                raise Problem(f"{quoted(request.name)} was declared with other flags or another type")
            self.unit.reader.warn(f"{quoted(request.name)} keeps the flags and the type that it had")
        elif request.entry_size and request.entry_size != section.entry_size:
            raise Problem(f"{quoted(request.name)} was declared with entries of {section.entry_size} bytes")
        return section


def _parse_flags(letters: str) -> int:
    if letters[:1].isdecimal():
        try:
            return int(letters, 0) & 0xFFFFFFFF
        except ValueError:
            raise Problem(f"{quoted(letters)} is not a number") from None
    flags = 0
    for letter in letters:
        if letter not in _FLAGS:
            raise Problem(f"unknown section flag {quoted(letter)}; the flags are {''.join(_FLAGS)}")
        flags |= _FLAGS[letter]
    return flags
