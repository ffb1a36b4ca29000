"""Recognising a LoongArch ELF file, and naming what was given instead of one."""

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
    if len(start) < 52 or start[4] not in (1, 2) or len(start) < layouts_for(32 * start[4]).header.size:
        raise error(name, "the ELF header is cut short or damaged")
    layouts = layouts_for(32 * start[4])
    fields = layouts.header.unpack(start)
    if start[5] != 1:
        raise error(name, "this is a big-endian file, not one for LoongArch")
    if fields["e_machine"] != elf.EM_LOONGARCH:
        raise error(name, f"this file is for {_machine_name(fields['e_machine'])}, not LoongArch")
    offset, count, names_index = fields["e_shoff"], fields["e_shnum"], fields["e_shstrndx"]
    if not offset:
        count = names_index = 0
    elif (not count or names_index == elf.SHN_XINDEX) and offset + layouts.section.size <= len(view):
        null_section = layouts.section.unpack(view, offset)
        count = count or null_section["sh_size"]
        names_index = null_section["sh_link"] if names_index == elf.SHN_XINDEX else names_index
    if offset + count * layouts.section.size > len(view):
        raise error(name, "the section table lies past the end of the file; is the file cut short?")
    if count and (fields["e_shentsize"] != layouts.section.size or names_index >= count):
        raise error(name, "the ELF header describes the section table wrongly")
    return Header(
        layouts, fields["e_type"], fields["e_flags"], start[7], fields["e_entry"],
        fields["e_phoff"], fields["e_phnum"], offset, count, names_index,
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
