"""The type and flags that a section has by its name alone."""

from typing import Final

from larch_relax.elf import constants as elf

_SHT_GNU_OBJECT_ONLY: Final = 0x6FFFFFF9
_CODE: Final = (elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_EXECINSTR)
_CONSTANTS: Final = (elf.SHT_PROGBITS, elf.SHF_ALLOC)
_DATA: Final = (elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_WRITE)
_ZEROS: Final = (elf.SHT_NOBITS, elf.SHF_ALLOC | elf.SHF_WRITE)
_OTHER: Final = (elf.SHT_PROGBITS, 0)

_WHOLE_NAMES: Final = {
    ".init": _CODE,
    ".fini": _CODE,
    ".plt": _CODE,
    ".data1": _DATA,
    ".got": _DATA,
    ".rodata1": _CONSTANTS,
    ".persistent.bss": _ZEROS,
    ".note.GNU-stack": _OTHER,
    ".gnu_object_only": (_SHT_GNU_OBJECT_ONLY, elf.SHF_EXCLUDE),
}
_FAMILIES: Final = {
    ".text": _CODE,
    ".data": _DATA,
    ".rodata": _CONSTANTS,
    ".bss": _ZEROS,
    ".noinit": _ZEROS,
    ".persistent": _DATA,
    ".tdata": (elf.SHT_PROGBITS, _DATA[1] | elf.SHF_TLS),
    ".tbss": (elf.SHT_NOBITS, _DATA[1] | elf.SHF_TLS),
    ".init_array": (elf.SHT_INIT_ARRAY, _DATA[1]),
    ".fini_array": (elf.SHT_FINI_ARRAY, _DATA[1]),
    ".preinit_array": (elf.SHT_PREINIT_ARRAY, _DATA[1]),
    ".gnu.linkonce.b": _ZEROS,
    ".gnu.linkonce.n": _ZEROS,
    ".gnu.linkonce.p": _DATA,
}
"""These names may go on behind a dot."""


def conventional_kind(name: str) -> tuple[int, int]:
    if name.startswith(".note") and name not in _WHOLE_NAMES:
        return elf.SHT_NOTE, 0
    if name.startswith(".gnu.lto_"):
        return elf.SHT_PROGBITS, elf.SHF_EXCLUDE
    family = ".".join(name.split(".", 4)[: 4 if name.startswith(".gnu.") else 2])
    return _WHOLE_NAMES.get(name) or _FAMILIES.get(family) or _OTHER
