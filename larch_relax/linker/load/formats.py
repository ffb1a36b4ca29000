"""Telling what kind of file an input is."""

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, is_archive
from larch_relax.elf.header import LLVM_BITCODE
from larch_relax.files import FileData

_SOURCE_SUFFIXES = (".s", ".c", ".cc", ".cpp", ".cxx", ".h", ".i", ".asm", ".sx")
_CLASS, _MACHINE = 4, 18
"""Offsets in the ELF header of either class."""


def is_script(path: str, data: FileData) -> bool:
    start = data[:256]
    is_text = bool(start) and b"\0" not in start and not start.startswith((elf.MAGIC, LLVM_BITCODE))
    return is_text and not path.lower().endswith(_SOURCE_SUFFIXES)


def is_for_another_machine(path: str, data: FileData, bits: int | None) -> bool:
    """A cross linker meets the host's libraries on its way."""
    start = data[:4096]
    if is_archive(data) and (member := next(Archive(path, data).members(), None)):
        start = member.data[member.start : min(member.start + 64, member.end)]
    if not start.startswith(elf.MAGIC) or len(start) < _MACHINE + 2:
        return b"OUTPUT_FORMAT" in start and b"loongarch" not in start
    machine = int.from_bytes(start[_MACHINE : _MACHINE + 2], "little")
    return machine != elf.EM_LOONGARCH or bits not in (None, 32 * start[_CLASS])
