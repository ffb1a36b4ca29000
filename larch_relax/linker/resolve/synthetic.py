"""The sections that the linker makes itself. They take the first rows of the section table."""

from enum import IntEnum, auto
from typing import NamedTuple

from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts


class Made(IntEnum):
    UNDEFINED = 0  # the home of undefined symbols
    ABSOLUTE = auto()
    INTERP = auto()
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
    COPIED_CONSTANTS = auto()
    DYNAMIC = auto()
    GOT = auto()
    GOT_PLT = auto()
    IGOT_PLT = auto()
    COPIED_VARIABLES = auto()


class Template(NamedTuple):
    name: bytes
    type: int = elf.SHT_PROGBITS
    flags: int = elf.SHF_ALLOC
    align: int = 1
    entry_size: int = 0


INDISPENSABLE = (
    Made.GOT,
    Made.PLT,
    Made.GOT_PLT,
    Made.IPLT,
    Made.IGOT_PLT,
    Made.COPIED_CONSTANTS,
    Made.COPIED_VARIABLES,
)
"""Code refers to these. A script may discard the others, as a kernel's does."""
LINKED_TO = {
    Made.HASH: Made.DYNSYM,
    Made.GNU_HASH: Made.DYNSYM,
    Made.DYNSYM: Made.DYNSTR,
    Made.VERSYM: Made.DYNSYM,
    Made.VERDEF: Made.DYNSTR,
    Made.VERNEED: Made.DYNSTR,
    Made.RELA_DYN: Made.DYNSYM,
    Made.RELA_PLT: Made.DYNSYM,
    Made.DYNAMIC: Made.DYNSTR,
}


def templates(layouts: Layouts) -> list[Template]:
    """In the order of `Made`."""
    word, rela = layouts.word_size, layouts.rela.size
    code, data = elf.SHF_ALLOC | elf.SHF_EXECINSTR, elf.SHF_ALLOC | elf.SHF_WRITE
    return [
        Template(b"*UND*", elf.SHT_NULL, flags=0),
        Template(b"*ABS*", elf.SHT_NULL, flags=0),
        Template(b".interp"),
        Template(b".note.gnu.build-id", elf.SHT_NOTE, align=4),
        Template(b".note.package", elf.SHT_NOTE, align=4),
        Template(b".hash", elf.SHT_HASH, align=word, entry_size=4),
        Template(b".gnu.hash", elf.SHT_GNU_HASH, align=word),
        Template(b".dynsym", elf.SHT_DYNSYM, align=word, entry_size=layouts.symbol.size),
        Template(b".dynstr", elf.SHT_STRTAB),
        Template(b".gnu.version", elf.SHT_GNU_VERSYM, align=2, entry_size=2),
        Template(b".gnu.version_d", elf.SHT_GNU_VERDEF, align=word),
        Template(b".gnu.version_r", elf.SHT_GNU_VERNEED, align=word),
        Template(b".rela.dyn", elf.SHT_RELA, align=word, entry_size=rela),
        Template(b".rela.iplt", elf.SHT_RELA, align=word, entry_size=rela),
        Template(b".rela.plt", elf.SHT_RELA, align=word, entry_size=rela),
        Template(b".relr.dyn", elf.SHT_RELR, align=word, entry_size=word),
        Template(b".eh_frame_hdr", align=4),
        Template(b".plt", flags=code, align=16),
        Template(b".iplt", flags=code, align=16),
        Template(b".data.rel.ro", flags=data),
        Template(b".dynamic", elf.SHT_DYNAMIC, data, align=word, entry_size=2 * word),
        Template(b".got", flags=data, align=word, entry_size=word),
        Template(b".got.plt", flags=data, align=word, entry_size=word),
        Template(b".igot.plt", flags=data, align=word, entry_size=word),
        Template(b".dynbss", elf.SHT_NOBITS, data),
    ]
