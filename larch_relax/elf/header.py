"""Recognising a LoongArch ELF file, and naming what was given instead of one."""

import struct
from functools import cache

from elftools.elf.enums import ENUM_E_MACHINE

from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts, layouts_for
from larch_relax.errors import error
from larch_relax.files import FileData
from larch_relax.tuples import NamedTuple

LLVM_BITCODE = b"BC\xc0\xde"
GCC_LTO_SECTIONS, LLVM_LTO_SECTION = b".gnu.lto_", b".llvm.lto"
LTO_SECTIONS = (GCC_LTO_SECTIONS, LLVM_LTO_SECTION)
"""How the names of the sections that hold bytecode start."""
LTO_ADVICE = (
    "holds only LTO bytecode, not machine code; "
    "link it through its own compiler with -flto, or rebuild it with -ffat-lto-objects"
)


class Header(NamedTuple):
    """The section count and the index of the section names are the real ones, however large."""

    layouts: Layouts
    type: int
    flags: int
    os_abi: int
    entry: int
    segment_offset: int
    segment_count: int
    section_offset: int
    section_count: int
    names_index: int


def read_header(name: str, view: memoryview | FileData) -> Header:
    """Also checks that the section table lies inside the file."""
    start = bytes(view[:64])
    if not start.startswith(elf.MAGIC):
        raise error(name, _describe_stranger(start))
    layouts = layouts_for(32 if start[4:5] == b"\1" else 64)
    if len(start) < layouts.header.size or start[4] not in (1, 2):
        raise error(name, "the ELF header is cut short or damaged")
    kind, machine, entry, segment_offset, offset, flags, segment_count, entry_size, count, names_index = (
        _header_fields(layouts).unpack_from(start)
    )
    if start[5] != 1:
        raise error(name, "this is a big-endian file, not one for LoongArch")
    if machine != elf.EM_LOONGARCH:
        raise error(name, f"this file is for {_machine_name(machine)}, not LoongArch")
    if not offset:
        count = names_index = 0
    elif (not count or names_index == elf.SHN_XINDEX) and offset + layouts.section.size <= len(view):
        null_section = layouts.section.unpack(view, offset)
        count = count or null_section["sh_size"]
        names_index = null_section["sh_link"] if names_index == elf.SHN_XINDEX else names_index
    if offset + count * layouts.section.size > len(view):
        raise error(name, "the section table lies past the end of the file; is the file cut short?")
    if count and (entry_size != layouts.section.size or names_index >= count):
        raise error(name, "the ELF header describes the section table wrongly")
    return Header(
        layouts, kind, flags, start[7], entry, segment_offset, segment_count, offset, count, names_index
    )


@cache
def _header_fields(layouts: Layouts) -> struct.Struct:
    return layouts.header.select(
        "e_type", "e_machine", "e_entry", "e_phoff", "e_shoff", "e_flags",
        "e_phnum", "e_shentsize", "e_shnum", "e_shstrndx",
    )  # fmt: skip


def _describe_stranger(start: bytes) -> str:
    if not start:
        return "the file is empty"
    if start.startswith(LLVM_BITCODE):
        return f"this file {LTO_ADVICE}"
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "this is UTF-16 text, not an ELF file or an archive"
    if b"\0" not in start:
        return "this is text, not an ELF file or an archive; if it is source, assemble or compile it first"
    return "this is not an ELF file or an archive"


def _machine_name(number: int) -> str:
    symbols = [symbol for symbol, value in ENUM_E_MACHINE.items() if value == number]
    return symbols[0].removeprefix("EM_").replace("_", "-").lower() if symbols else f"machine {number}"
