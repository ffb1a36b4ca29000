"""The section ids that are the same in every link: two pseudo-sections, and the standard synthetic sections.

A section id is a row of `InputSections`. The objects' sections follow these, and a pass may append more.
"""

from enum import IntEnum, auto

from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.tuples import NamedTuple

UNDEF, ABS = 0, 1
COMMON = -1
"""Not a row: the section of a common symbol until it is allocated."""
NO_FILE = -1
"""The file of a section or symbol that the linker made."""


class Synthetic(IntEnum):
    INTERP = 2
    BUILD_ID = auto()
    PACKAGE_NOTE = auto()
    HASH = auto()
    GNU_HASH = auto()
    DYNSYM = auto()
    DYNSTR = auto()
    VERSYM = auto()
    VERDEF = auto()
    VERNEED = auto()
    RELA_DYN = auto()
    RELA_IPLT = auto()
    RELA_PLT = auto()
    RELR = auto()
    EH_FRAME_HDR = auto()
    PLT = auto()
    IPLT = auto()
    COPYREL_RELRO = auto()
    DYNAMIC = auto()
    GOT = auto()
    GOT_PLT = auto()
    IGOT_PLT = auto()
    COPYREL = auto()
    COMMENT = auto()


class NewSection(NamedTuple):
    """The header of a section that is in no file."""

    name: bytes
    type: int = elf.SHT_PROGBITS
    flags: int = elf.SHF_ALLOC
    align: int = 1
    entry_size: int = 0
    file: int = NO_FILE


def standard_sections(layouts: Layouts) -> list[NewSection]:
    """In the order of their ids."""
    word, rela = layouts.word_size, layouts.rela.size
    code, data = elf.SHF_ALLOC | elf.SHF_EXECINSTR, elf.SHF_ALLOC | elf.SHF_WRITE
    return [
        NewSection(b"*UND*", elf.SHT_NULL, flags=0),
        NewSection(b"*ABS*", elf.SHT_NULL, flags=0),
        NewSection(b".interp"),
        NewSection(b".note.gnu.build-id", elf.SHT_NOTE, align=4),
        NewSection(b".note.package", elf.SHT_NOTE, align=4),
        NewSection(b".hash", elf.SHT_HASH, align=word, entry_size=4),
        NewSection(b".gnu.hash", elf.SHT_GNU_HASH, align=word),
        NewSection(b".dynsym", elf.SHT_DYNSYM, align=word, entry_size=layouts.symbol.size),
        NewSection(b".dynstr", elf.SHT_STRTAB),
        NewSection(b".gnu.version", elf.SHT_GNU_VERSYM, align=2, entry_size=2),
        NewSection(b".gnu.version_d", elf.SHT_GNU_VERDEF, align=word),
        NewSection(b".gnu.version_r", elf.SHT_GNU_VERNEED, align=word),
        NewSection(b".rela.dyn", elf.SHT_RELA, align=word, entry_size=rela),
        NewSection(b".rela.iplt", elf.SHT_RELA, align=word, entry_size=rela),
        NewSection(b".rela.plt", elf.SHT_RELA, align=word, entry_size=rela),
        NewSection(b".relr.dyn", elf.SHT_RELR, align=word, entry_size=word),
        NewSection(b".eh_frame_hdr", align=4),
        NewSection(b".plt", flags=code, align=16),
        NewSection(b".iplt", flags=code, align=16),
        NewSection(b".data.rel.ro", flags=data),
        NewSection(b".dynamic", elf.SHT_DYNAMIC, data, align=word, entry_size=2 * word),
        NewSection(b".got", flags=data, align=word, entry_size=word),
        NewSection(b".got.plt", flags=data, align=word, entry_size=word),
        NewSection(b".igot.plt", flags=data, align=word, entry_size=word),
        NewSection(b".dynbss", elf.SHT_NOBITS, data),
        NewSection(b".comment", flags=elf.SHF_MERGE | elf.SHF_STRINGS, entry_size=1),
    ]
