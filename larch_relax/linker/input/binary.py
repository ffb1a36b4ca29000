"""-b binary: any file as an object."""

import re

from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import FileHeader, Section, StringTable, write_elf


def wrap_binary(path: str, contents: bytes, layouts: Layouts) -> bytes:
    """An object that holds a file as data, between the symbols that GNU ld gives it."""
    names, stem = StringTable(), re.sub(rb"\W", b"_", path.encode(errors="surrogateescape"))
    places = {b"start": (1, 0), b"end": (1, len(contents)), b"size": (elf.SHN_ABS, len(contents))}
    symbols = layouts.symbol.pack() + b"".join(
        layouts.symbol.pack(
            st_name=names.add(b"_binary_%s_%s" % (stem, suffix)),
            st_info=elf.STB_GLOBAL << 4,
            st_shndx=section,
            st_value=value,
        )
        for suffix, (section, value) in places.items()
    )
    sections = [
        Section(b".data", elf.SHT_PROGBITS, contents, elf.SHF_ALLOC | elf.SHF_WRITE),
        Section(b".symtab", elf.SHT_SYMTAB, symbols, link=3, info=1),
        Section(b".strtab", elf.SHT_STRTAB, names.data),
    ]
    return b"".join(write_elf(layouts, FileHeader(flags=0), sections))
